/* Decides where the contents of a layered image's files lie on its device. */
#pragma once

#include "image/oci/layer.h"
#include "store/layered.h"

/* Files that are neighbours in one layer's file. */
struct content_run {
    const struct layer *layer;
    uint64_t offset;
    uint64_t size;
    bool copied; /* It lies in the head, because the image has too many runs to map them all. */
    uint64_t position; /* On the device. */
};

/*
 * Returns a new array of struct content_run for `files`, an array of struct inode that is sorted by
 * this call. Adds an extent to `table` for each run that is not copied.
 */
GArray *extents_choose(GPtrArray *files, const struct layer *layers, struct layered_table *table);

/* Sets the positions, and copies runs into the head, whose metadata ends at `*end`. Advances that.
 */
int extents_place(GArray *runs, int head, uint64_t *end, struct budget *budget, struct error *err);

/* Returns where the contents of a file begin on the device. */
uint64_t extents_find(const GArray *runs, const struct inode *file);
