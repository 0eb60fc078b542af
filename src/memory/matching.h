/*
 * Chooses the segments for a paused sandbox's memory, so that the children of one fork share their
 * pages again. Only segments of the same origin are shared; see segment.h.
 */
#pragma once

#include "memory/memory_layout.h"
#include "memory/segment.h"

struct wanted_window {
    struct window_digest content; /* with no pages for a window of zeros */
    int64_t origin;               /* 0 for the sandbox's own */
};

/* Both have an entry for each number from 1 to `count` - 1. */
struct matching {
    int count;
    struct segment *shared[MEMORY_MAX_SEGMENTS]; /* a new reference, or NULL for one to be made */
    int64_t origins[MEMORY_MAX_SEGMENTS];
};

/*
 * `wanted` has an entry for each window of `layout`. Sets each window's segment, and the used pages
 * of those that are in a shared segment.
 */
struct matching matching_choose(struct memory_layout *layout, const struct wanted_window *wanted);
