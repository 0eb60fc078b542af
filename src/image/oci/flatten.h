/* Layers applied one over the other, as the OCI image specification says, to a tree in memory. */
#pragma once

#include "image/oci/layer.h"

struct node {
    struct node *parent; /* the root's is itself */
    struct inode *inode;
    GTree *children; /* of a folder, by name */
    int layer;       /* the last that had it, or anything below it */
    int path_bytes;
    char name[];
};

struct node *flatten_new_root(void);
void flatten_free(void *data); /* a node */

/* `number` counts up from 1. */
int flatten_apply(struct node *root, const struct layer *layer, int number, struct budget *budget,
                  struct error *err);

/* Makes a folder that is missing, and those above it. */
int flatten_make_folder(struct node *root, const char *path, struct budget *budget,
                        struct error *err);
