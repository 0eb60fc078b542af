/*
 * Finds stored memory in the segments that running VMs have already. Children of one fork that are
 * paused and resumed thus share their pages again.
 */
#pragma once

#include "memory/memory_layout.h"
#include "memory/segment.h"

/*
 * `wanted` has a digest for each window of `layout`, with no pages for a window of zeros. Puts new
 * references to some segments in `segments`, from index 1 on, and sets the segment and the used
 * pages of the windows that they have. Returns how many segments there are, counting index 0.
 */
int matching_choose(struct memory_layout *layout, const struct window_digest *wanted,
                    struct segment **segments);
