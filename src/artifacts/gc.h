/* Disk space: what takes it, and freeing what nothing refers to. */
#pragma once

#include "artifacts/artifacts.h"

/*
 * Collects, once no snapshot is being written or loaded. `cache` also drops downloads and the steps
 * of builds. Adds the space freed to `*bytes`. The caller must not hold the store lock.
 */
int gc_collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
               struct error *err);

/* Collects now if the store is idle, and otherwise leaves that to the reaper. */
void gc_collect_soon(struct artifacts *artifacts);

/* If the store is idle, collects now, with the downloads and the steps of builds. */
void gc_reclaim(struct artifacts *artifacts);

/* Removes the kernels' and images' files that nothing refers to. The caller holds `files_lock`. */
void gc_sweep_files(struct artifacts *artifacts);

/* Removes a kernel or an image by name. ERROR_CONFLICT if a sandbox or a snapshot uses it. */
int gc_remove_unused(struct artifacts *artifacts, enum catalog_table table, const char *name,
                     struct error *err);

/* What `ramet df --json` prints. */
json_t *gc_describe(struct artifacts *artifacts);
