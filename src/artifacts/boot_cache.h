/*
 * Boot snapshots: one for each image or stage, kernel, accelerator and size. They are a cache, so a
 * boot snapshot that cannot be used is built again. Any thread may call.
 */
#pragma once

#include "artifacts/artifacts.h"

struct boot_request {
    const struct spec *spec;
    const struct manifest *stage; /* the manifest whose disk is booted, or NULL for a new disk */
    const char *unusable; /* the id of a boot snapshot that the VMM would not load, or NULL */
    const char *why_unusable;
};

/*
 * Returns the capture of the boot snapshot for `request`. If a guest must boot, blocks and sets
 * `*booted`. Appends to `notes` why an earlier boot snapshot was unusable, or why the new one could
 * not be stored. Concurrent equal requests share one boot. The caller has a store scope.
 */
struct capture *boot_cache_get(struct artifacts *artifacts, const struct boot_request *request,
                               bool *booted, json_t *notes, struct error *err);

/* Begins to load the stored boot snapshot, as memory_cache_begin does. Never boots. */
struct capture *boot_cache_begin(struct artifacts *artifacts, const struct boot_request *request,
                                 struct error *err);

/* Drops the boot snapshots of a stage's disk. */
void boot_cache_drop_stage(struct artifacts *artifacts, const struct manifest *stage);

/*
 * Drops the least recently used boot snapshots beyond `[store] boot_cache`, but never the last one,
 * and returns the rows of the rest. `shrink` leaves only a few, to free space. This reads all rows,
 * so it is the collector's work and no part of a start.
 */
json_t *boot_cache_trim(struct artifacts *artifacts, bool shrink, bool dry_run, struct error *err);

/* Drops one boot snapshot, given its row in the catalog. */
void boot_cache_drop(struct artifacts *artifacts, const json_t *row);
