/* The build cache: hidden stages, each under a key. */
#pragma once

#include "artifacts/snapshots.h"
#include "template/build_sandbox.h"

/*
 * A cache key is a digest of all that went into a result. This derives a key from the key `before`,
 * which may be NULL, and takes ownership of `more`.
 */
struct digest cache_key(const struct digest *before, json_t *more);

/* Returns the snapshot name of the cached stage with this key. Free with g_free. */
char *cache_stage_name(const struct digest *key);

/* A damaged stage counts as missing. */
bool cache_has_stage(struct artifacts *artifacts, const struct digest *key);

/* Stores the sandbox's disk under the key, in the place of any stage that has it. */
int cache_keep_stage(struct build_sandbox *sandbox, const struct digest *key, struct error *err);

/* Drops the stages and uploads that are beyond their limits. */
void cache_trim(struct artifacts *artifacts);
