/* The layers of one image, and the tree that they make. */
#pragma once

#include "image/oci/flatten.h"
#include "store/layered.h"

/* Initialize with zeros. */
struct stack {
    struct layered_table table; /* It has a digest for each layer, and no extents. */
    struct layer *layers;
    struct node *root; /* NULL before stack_flatten. */
};

/* Makes room for `count` layers, each LAYER_NONE. `cwd` is a folder to add to the tree, or NULL. */
void stack_init(struct stack *stack, guint count, const char *cwd);
void stack_clear(struct stack *stack);

/* Loads the layer at `index` from the store's file with this digest. */
int stack_load_layer(struct stack *stack, guint index, const char *digest, struct budget *budget,
                     struct error *err);

/*
 * Completes the file of the layer at `index`, which is `name` in the budget's scratch folder. Syncs
 * the file, and renames it to its digest.
 */
int stack_finish_layer(struct stack *stack, guint index, const char *name, struct budget *budget,
                       struct error *err);

/* Applies the layers to a new tree, and drops their entries. */
int stack_flatten(struct stack *stack, struct budget *budget, struct error *err);

/* Loads and flattens the lowest `count` layers of a stored image. Begins the budget anew. */
int stack_load(struct stack *stack, const struct layered_table *table, guint count,
               struct budget *budget, struct error *err);

/* Writes the tree's head, and names it by its digest in the budget's scratch folder. */
int stack_write_head(struct stack *stack, struct budget *budget, struct digest *digest,
                     struct error *err);
