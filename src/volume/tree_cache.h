/*
 * The trees of the large volumes whose files the API has lately used, so that a run of changes does
 * not load a tree for each. Any thread may call.
 */
#pragma once

#include "image/oci/flatten.h"

struct cached_tree {
    struct digest version;
    struct node *root;     /* No file's contents can be read through it. */
    struct budget live;    /* At least what the tree has. */
    uint64_t device_bytes; /* Close to what the version has, or will have once it is complete. */
    /* What may still be added, and be overwritten, before a version has to be completed. */
    uint64_t spare_entries;
    uint64_t spare_bytes;
    int64_t used_ms;
};

void cached_tree_free(struct cached_tree *tree);
DEFINE_CLEANUP(struct cached_tree *, cached_tree_free)

/* Removes the tree of a version from the cache, and returns it or NULL. */
struct cached_tree *tree_cache_take(const char *version);

/* Takes ownership of `tree`. */
void tree_cache_put(struct cached_tree *tree);

/* Frees the trees that have not been used for a minute. */
void tree_cache_trim(void);
