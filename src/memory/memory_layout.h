/* Which layer of a memory image holds which part of it. Only decisions: no byte moves here. */
#pragma once

#include "memory/memory.h"

/* A bit for each page. The files' own holes cannot serve: guests fill them with zeros. */
struct memory_window {
    uint16_t used;     /* may hold something other than zeros */
    uint16_t set;      /* written since the image was made */
    uint16_t reserved; /* allocated in layer 0 ahead of a write */
    int8_t layer;      /* holds all of its pages. Only an adopted image has MEMORY_ZEROS. */
};

struct memory_layout {
    struct memory_window *windows;
    size_t count;
};

/*
 * Gives each window the layer 0 if it is to be copied, or else one more than its layer in `base`.
 * `held` has the bytes in each of the MEMORY_MAX_LAYERS layers of `base`.
 */
void memory_layout_choose(struct memory_layout *layout, const struct memory_layout *base,
                          const uint64_t *held, enum memory_sharing sharing);

/* At most MEMORY_MAX_RUNS of struct memory_run, which cover `size` bytes in order. */
GArray *memory_layout_runs(const struct memory_layout *layout, uint64_t size);
