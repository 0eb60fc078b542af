/* Applies layers one over another to a tree in memory, as the OCI image specification says. */
#pragma once

#include "image/oci/layer.h"

struct node {
    struct node *parent; /* The root is its own parent. */
    struct inode *inode;
    GTree *children; /* A folder's entries by name. NULL for other nodes. */
    int layer; /* The number of the last layer that had this node or one of its descendants. */
    int path_bytes;
    char name[];
};

struct node *flatten_new_root(void);
void flatten_free(void *data); /* Takes a struct node. */

/* Applies one layer to the tree. `number` is 1 for the lowest layer, and counts up. */
int flatten_apply(struct node *root, const struct layer *layer, int number, struct budget *budget,
                  struct error *err);

/* Makes the folder `path` and its parents, where they are missing. */
int flatten_make_folder(struct node *root, const char *path, struct budget *budget,
                        struct error *err);

/* Looks a path up as a guest would. With `follow`, a link at its end is followed too. */
const struct node *flatten_find(struct node *root, const char *path, bool follow,
                                struct error *err);

/* Returns the node's path, which has no link in it and no slash at its start. Free with g_free. */
char *flatten_path(const struct node *node);
