/*
 * Decides which sandbox gives up its memory, and which evicted sandbox gets it back.
 * docs/capacity.md gives the rules.
 */
#pragma once

#include "sandbox/supervisor.h"

/* One sandbox to evict or to resume. */
struct eviction_step {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    char *why; /* for an eviction, and NULL for a resume */
};

/* Returns the next step, or NULL if there is none for now. Does not block. */
struct eviction_step *eviction_plan(struct supervisor *supervisor, const GPtrArray *sandboxes,
                                    const struct resource_stat *memory, bool may_evict);

/* Takes a `struct eviction_step`, and frees it. Blocks. */
void eviction_run(void *data);

void eviction_step_free(struct eviction_step *step);
