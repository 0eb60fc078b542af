/* Holds a tenant's sandboxes to the limits of its key. A `key` of NULL has no limits. */
#pragma once

#include "sandbox/supervisor.h"

/* Refuses a request for what the key may not have. `network` is as for network_new. */
int key_limits_check(const struct config *config, const struct api_key *key,
                     const struct spec_request *request, const json_t *network, struct error *err);

/* Gives a record the key's network ceiling, and takes away what is beyond the key's limits. */
void key_limits_fit(const struct api_key *key, struct sandbox_record *record);

/* Does so for a sandbox that has run, and stores its record if that changes anything. */
int key_limits_apply(struct supervisor *supervisor, struct sandbox *sandbox,
                     const struct api_key *key, struct error *err);

/*
 * Claims the key's quota for sandboxes of one spec that are about to start. The claim ends when the
 * last of them has had capacity_release.
 */
int key_limits_claim(struct supervisor *supervisor, const struct api_key *key,
                     struct sandbox *const *sandboxes, int count, struct error *err);

/*
 * Does the last two for a paused or a failed sandbox. A tenant without a key has no limits, since
 * only the administrator can still reach its sandboxes. The caller holds `busy`.
 */
int key_limits_readmit(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/* The part of key_limits_fit that shortens the time to live. */
void key_limits_fit_ttl(const struct api_key *key, struct sandbox_record *record);

/*
 * For the administrator's resume or rollback: lets a sandbox whose key has been removed run all the
 * same.
 */
void key_limits_exempt(struct supervisor *supervisor, struct sandbox *sandbox);

/* Whether a sandbox that is running must be paused, because of what has become of its tenant's key,
 * which may be NULL. */
bool key_limits_must_stop(struct sandbox *sandbox, const struct api_key *key);
