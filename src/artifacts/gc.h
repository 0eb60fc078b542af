/* Garbage collection of the home, and the report on its disk space. */
#pragma once

#include "artifacts/artifacts.h"

/*
 * Start and stop the collector's thread, which collects within a second of `has_garbage` being set.
 * Start it once the users know all sandboxes, and stop it before the cluster closes.
 */
void gc_start(struct artifacts *artifacts);
void gc_stop(struct artifacts *artifacts);

/*
 * Collects now, and waits for nothing but another collection. `cache` also drops downloads and
 * cached build steps. Adds the space freed to `*bytes`.
 */
int gc_collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
               struct error *err);

/* Both wake the collector and return. gc_reclaim has it drop downloads and cached steps too. */
void gc_collect_soon(struct artifacts *artifacts);
void gc_reclaim(struct artifacts *artifacts);

/* Removes the kernels' and images' files that nothing refers to. The caller holds `files_lock`. */
void gc_sweep_files(struct artifacts *artifacts);

/* Removes a kernel or an image by name. ERROR_CONFLICT if a sandbox or a snapshot uses it. */
int gc_remove_unused(struct artifacts *artifacts, enum catalog_table table, const char *name,
                     struct error *err);

/* Returns the report that `ramet df --json` prints. */
json_t *gc_describe(struct artifacts *artifacts);
