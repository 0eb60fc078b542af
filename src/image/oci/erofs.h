/* Writes the head of a layered image; see store/layered.h. */
#pragma once

#include "image/oci/flatten.h"
#include "store/layered.h"

/*
 * Writes the tree to the empty file `fd`. `layers` is the array of the tree's layers, whose digests
 * `table` has in the same order. Adds the table's extents. Equal trees give identical files.
 */
int erofs_write(const struct node *root, const struct layer *layers, struct layered_table *table,
                int fd, struct budget *budget, struct error *err);

/* Writes the table alone. No guest can mount such a head, but it names a tree as well as any. */
int erofs_write_table(const struct layered_table *table, int fd, struct error *err);

/* Whether a head is from erofs_write, and not from erofs_write_table. */
bool erofs_is_complete(int head);
