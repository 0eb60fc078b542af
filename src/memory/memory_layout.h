/* Decides which segment stores each window of a memory image. This module copies no data. */
#pragma once

#include "memory/memory_run.h"

#include <glib.h>

enum {
    MEMORY_PAGE_BYTES = 4096,
    MEMORY_WINDOW_PAGES = 16, /* All pages of a window lie in the same segment. */
    MEMORY_WINDOW_BYTES = MEMORY_WINDOW_PAGES * MEMORY_PAGE_BYTES,
    MEMORY_SMALL_BYTES = 32 * 1024 * 1024, /* Copying this much does not slow a fork noticeably. */
};

/* How memory_image_inherit takes pages from a base image. */
enum memory_sharing {
    /* Copies every page, for a VMM that can map only one file. */
    MEMORY_FLAT,
    /* Shares the base's segments, but copies the remains of a small, mostly superseded segment. */
    MEMORY_SEGMENTED,
    /* Like MEMORY_SEGMENTED, but also makes a large copy if that frees a segment of the base. */
    MEMORY_REPLACES_BASE,
};

/*
 * Each mask has a bit for each page of the window. The holes in a segment's file cannot replace
 * `used`, because the kernel fills a hole with zeros when a guest touches it.
 */
struct memory_window {
    uint16_t used;     /* The page may contain something other than zeros. */
    uint16_t set;      /* The page has been written since the image was made. */
    uint16_t reserved; /* The page was allocated in segment 0 ahead of a write. */
    /* Stores all of the window's pages. MEMORY_ZEROS occurs only in an adopted image. */
    int8_t segment;
};

struct memory_layout {
    struct memory_window *windows;
    size_t count;
};

/*
 * Sets each window's segment to 0 if the window is to be copied, and otherwise to its segment in
 * `base` plus one. `allocated` has the bytes that each of the MEMORY_MAX_SEGMENTS segments of
 * `base` occupies.
 */
void memory_layout_choose(struct memory_layout *layout, const struct memory_layout *base,
                          const uint64_t *allocated, enum memory_sharing sharing);

/*
 * Moves ever larger groups of mixed windows to segment 0 until few enough runs are left. Each run
 * is a mapping, which takes time to make, and a process may have only 65,530 mappings.
 */
void memory_layout_limit_borders(struct memory_layout *layout);

/* Returns at most MEMORY_MAX_RUNS of struct memory_run, which cover `size` bytes in order. */
GArray *memory_layout_runs(const struct memory_layout *layout, uint64_t size);
