/*
 * The API keys other than the administrator's. The catalog has only a digest of each secret. A
 * key's name is a tenant (see base/tenant.h), whose things outlast the key. Any thread may call.
 */
#pragma once

#include "artifacts/artifacts.h"

/* Some of E2B's clients accept only this prefix and hexadecimal digits. */
#define API_KEY_PREFIX "e2b_"
#define DOCKER_HUB "docker.io" /* as a key's registries name it */

enum { API_KEY_NAME_MAX = 32, API_KEY_ID_LENGTH = 32 };

struct api_key {
    json_t *row; /* owns the pointers below */
    const char *name;
    const char *id; /* tells the key from an earlier one of the same name */

    int64_t max_sandboxes; /* 0 for no limit, as in the next three */
    int64_t max_memory_bytes;
    int64_t max_storage_bytes;
    int64_t max_ttl_ms;
    json_t *ceiling; /* a policy's document */
    json_t *brokers; /* an array of names, as is the next */
    json_t *credentials;
    json_t *registries; /* an array of patterns, as is the next */
    json_t *shares;
};

void api_key_free(struct api_key *key);
DEFINE_CLEANUP(struct api_key *, api_key_free)

/* Returns NULL given NULL, which stands for the administrator. */
static inline const char *api_key_tenant(const struct api_key *key)
{
    return key ? key->name : NULL;
}

/* `rights` has members of a description. Sets `*secret`, which the caller frees with g_free. */
struct api_key *api_keys_create(struct artifacts *artifacts, const char *name, json_t *rights,
                                char **secret, struct error *err);

/* Replaces the rights that `rights` has. */
struct api_key *api_keys_update(struct artifacts *artifacts, const char *name, json_t *rights,
                                struct error *err);

/* Returns the key that has been removed. */
struct api_key *api_keys_remove(struct artifacts *artifacts, const char *name, struct error *err);

/* ERROR_NOT_FOUND if the tenant has no key. */
struct api_key *api_keys_find(struct artifacts *artifacts, const char *name, struct error *err);

/*
 * Sets `*out` to the key of a tenant that is to get something new, or to NULL for the
 * administrator. ERROR_FORBIDDEN if the key has been removed.
 */
int api_keys_require(struct artifacts *artifacts, const char *tenant, struct api_key **out,
                     struct error *err);

/* Returns an array of all keys, in the order of their names. */
GPtrArray *api_keys_list(struct artifacts *artifacts, struct error *err);

/* Whether `secret`, which may be NULL, has the form of a tenant's key. */
bool api_keys_is_secret(const char *secret);

/* Reads at most one row. ERROR_UNAUTHENTICATED if `secret` is no key. */
struct api_key *api_keys_authenticate(struct artifacts *artifacts, const char *secret,
                                      struct error *err);

/* What `ramet key ls --json` prints. It has no secret. */
json_t *api_key_describe(const struct api_key *key);

/*
 * Derives what a key is given in place of a sandbox's or a volume's token, so that all of a key's
 * tokens end with the key. An empty token stays empty.
 */
struct digest api_key_token(const char *key_id, const char *token);

/* ERROR_FORBIDDEN unless `allowed`, a list of the key's, has all `names`. `noun` says what they
 * are. */
int api_key_check_names(const struct api_key *key, const json_t *allowed, const char *noun,
                        const json_t *names, struct error *err);
