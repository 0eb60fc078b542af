/* Disk space: what takes it, and freeing what nothing refers to. The caller must not hold the
 * store. */
#pragma once

#include "sandbox/host.h"

/*
 * Waits until no snapshot is being written or loaded. `cache` also drops downloads and the steps of
 * builds. Adds the space freed to `*bytes`.
 */
int gc_collect(struct host *host, bool dry_run, bool cache, uint64_t *bytes, struct error *err);

/* Collects now if the store is idle, and otherwise leaves it to the keeper. */
void gc_collect_soon(struct host *host);

/* If the store is idle, collects now, with the downloads and the steps of builds. */
void space_reclaim(struct host *host);

/* What `ramet df --json` prints. */
json_t *gc_describe(struct host *host);
