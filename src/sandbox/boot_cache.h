/*
 * Boot snapshots, on disk and in memory: one for each image, kernel, machine and disk size. They
 * are a cache, so one that is missing or damaged is built again. Any thread may call.
 */
#pragma once

#include "sandbox/capture.h"
#include "sandbox/profile.h"
#include "store/home.h"

struct boot_cache;

struct boot_cache *boot_cache_new(const struct home *home);
void boot_cache_free(struct boot_cache *cache);

/* Sets `*booted` if it had to boot, and then may add to `notes`. Equal calls share one boot. */
struct capture *boot_cache_get(struct boot_cache *cache, const struct profile *profile,
                               bool *booted, json_t *notes, struct error *err);

/* Frees memory that has not been used lately, or that guests have bloated. */
void boot_cache_trim(struct boot_cache *cache);
