/* Gives freed memory, and the page cache of an idle guest, back to the host. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct reclaim {
    bool reporting;       /* the kernel reports its free pages, or cannot */
    int64_t shared_cache; /* the bytes of page cache that forks may share, or that would not go */
    int64_t idle_since_ms;
};

/* Call at each capture, after which other VMs may share the guest's pages. */
void reclaim_note_capture(struct reclaim *reclaim);

/*
 * Call every few seconds, with a sample of USAGE_* fields. Returns true if a later call has work to
 * do.
 */
bool reclaim_tick(struct reclaim *reclaim, const uint64_t *sample);
