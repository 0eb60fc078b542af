/* Garbage collection of the home, and the report on its disk space. */
#pragma once

#include "artifacts/artifacts.h"

/*
 * Waits until no snapshot is being written or loaded, then collects. `cache` also drops downloads
 * and cached build steps. Adds the space freed to `*bytes`. The caller must not hold the store
 * lock.
 */
int gc_collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
               struct error *err);

/* Collects now if the store is idle, and otherwise leaves the collection to the reaper. */
void gc_collect_soon(struct artifacts *artifacts);

/* If the store is idle, collects now, and also drops downloads and cached build steps. */
void gc_reclaim(struct artifacts *artifacts);

/* Removes the kernels' and images' files that nothing refers to. The caller holds `files_lock`. */
void gc_sweep_files(struct artifacts *artifacts);

/* Removes a kernel or an image by name. ERROR_CONFLICT if a sandbox or a snapshot uses it. */
int gc_remove_unused(struct artifacts *artifacts, enum catalog_table table, const char *name,
                     struct error *err);

/* Returns the report that `ramet df --json` prints. */
json_t *gc_describe(struct artifacts *artifacts);
