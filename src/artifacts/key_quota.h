/*
 * A key's quotas. Whoever is about to add something makes a *claim*, which counts until the thing
 * itself does. A claim is judged against what the tenant has and against all earlier claims, so of
 * requests that race, the first ones win. No other tenant's things count. Any thread may call.
 */
#pragma once

#include "artifacts/api_keys.h"

/* The member of a snapshot's summary that has the result of key_quota_measure. */
#define SNAPSHOT_STORED "stored"

struct key_claim;

struct key_claim *key_claim_ref(struct key_claim *claim);

/* The last reference releases the claim, which may block. */
void key_claim_unref(struct key_claim *claim);
DEFINE_CLEANUP(struct key_claim *, key_claim_unref)

/*
 * Claims room for `sandboxes`, a map from ids to memory sizes. They are also refused while the
 * tenant's paused sandboxes alone pass its quota of storage, without `freed`, which is a resumed
 * one's share or NULL. Sets `*out` only if there is a quota.
 */
int key_quota_claim_sandboxes(struct artifacts *artifacts, const struct api_key *key,
                              json_t *sandboxes, json_t *freed, struct key_claim **out,
                              struct error *err);

/* Claims storage for `stored`, from key_quota_measure. `tenant` may be NULL. */
int key_quota_claim_storage(struct artifacts *artifacts, const char *tenant, json_t *stored,
                            struct key_claim **out, struct error *err);

/* The same for a row of an image, a snapshot or a volume, in place of the row that has its name. */
int key_quota_claim_row(struct artifacts *artifacts, enum catalog_table table, const json_t *row,
                        struct key_claim **out, struct error *err);

/*
 * Returns what a manifest counts as, in a map from digests to bytes, whatever else the store has.
 * The caller has a store scope.
 */
json_t *key_quota_measure(struct store *store, const struct manifest *manifest, struct error *err);

/* Adds up a map of numbers. */
int64_t key_quota_sum(json_t *map);

/* Returns {sandboxes, memory_bytes, storage_bytes}. */
json_t *key_quota_describe(struct artifacts *artifacts, const char *tenant, struct error *err);
