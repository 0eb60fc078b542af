/*
 * Stored memory that has been checked and sealed. Later restores share it and hash nothing, and
 * no change to the store can reach it. Any thread may call.
 */
#pragma once

#include "store/store.h"
#include "vm/capture.h"

struct memory_cache;

struct memory_cache *memory_cache_new(struct store *store);
void memory_cache_free(struct memory_cache *cache);

/* As manifest_get and snapshot_io_load, with the disk checked on every call. The caller holds the
 * store.
 */
struct capture *memory_cache_get(struct memory_cache *cache, const char *id, const char *purpose,
                                 struct error *err);

/* Sandboxes that were started from it keep what they need. */
void memory_cache_forget(struct memory_cache *cache, const char *id);

/* Drops what is idle, what guests have bloated, and the least recently used beyond the budget. */
void memory_cache_trim(struct memory_cache *cache);
