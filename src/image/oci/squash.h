/* A flattened tree as a squashfs, by way of a tar stream to tar2sqfs. */
#pragma once

#include "image/oci/flatten.h"

/* Creates `name` in `dir`. Equal trees give equal bytes. */
int squash_write(struct node *root, int dir, const char *name, struct budget *budget,
                 struct error *err);
