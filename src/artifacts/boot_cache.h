/*
 * Boot snapshots: one for each image or stage, kernel, accelerator and size. They are a cache, so
 * one that cannot be used is built again. Any thread may call.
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
 * Sets `*booted` if it had to boot, and then says why in `notes`, unless there was none before.
 * Equal calls share one boot. The caller holds the store.
 */
struct capture *boot_cache_get(struct artifacts *artifacts, const struct boot_request *request,
                               bool *booted, json_t *notes, struct error *err);

/* Drops the boot snapshots of a stage's disk. */
void boot_cache_drop_stage(struct artifacts *artifacts, const struct manifest *stage);

/* Drops one, given its row in the catalog. */
void boot_cache_drop(struct artifacts *artifacts, const json_t *row);
