/*
 * A cache of stored memory that has been checked and sealed. Later restores share that memory and
 * hash nothing, and no change to the store can affect it. Any thread may call.
 */
#pragma once

#include "store/store.h"
#include "vm/capture.h"

struct memory_cache;

struct memory_cache *memory_cache_new(struct store *store);
void memory_cache_free(struct memory_cache *cache);

/*
 * Returns a reference to the capture of manifest `id`. A miss blocks for manifest_get and
 * snapshot_io_load. The disk is checked on every call. The caller has a store scope.
 */
struct capture *memory_cache_get(struct memory_cache *cache, const char *id, const char *purpose,
                                 struct error *err);

/* As memory_cache_get, but see snapshot_io_begin_load. A load that fails is tried anew next time.
 */
struct capture *memory_cache_begin(struct memory_cache *cache, const char *id, const char *purpose,
                                   struct error *err);

/* Drops the entry for manifest `id`. Sandboxes that were started from it keep what they need. */
void memory_cache_forget(struct memory_cache *cache, const char *id);

/* Drops the boot snapshots whose image's digest is not in the set `images`, but not the latest. */
void memory_cache_forget_boots(struct memory_cache *cache, GHashTable *images);

/* Drops entries that are idle, that guests have bloated, or that are the LRU beyond the budget. */
void memory_cache_trim(struct memory_cache *cache);
