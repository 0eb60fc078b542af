/* Writes a tree as a tar archive. */
#pragma once

#include "image/oci/flatten.h"

/* A tree can be written once. Equal trees give identical archives. */
int tree_tar_write(const struct node *root, int fd, struct budget *budget, struct error *err);
