/* The cluster key, and all that is derived from it. */
#pragma once

#include "base/digest.h"
#include "base/json.h"

#define KEYS_FILE "cluster-key"

struct keys {
    uint8_t manifests[BLAKE3_KEY_LEN];
    uint8_t records[BLAKE3_KEY_LEN];
    struct digest api;
    struct digest peer; /* the secret that each peer request carries */

    /* Every node has the same key pair for TLS, and accepts no other. */
    char *certificate;
    char *private_key;
    char *pin; /* the public key's hash, for CURLOPT_PINNEDPUBLICKEY */
};

/* Reads the cluster key from `path`, or from KEYS_FILE in the home if `path` is NULL. */
int keys_load(int home_dir, const char *path, struct keys *out, struct error *err);
int keys_derive(const char *secret, struct keys *out, struct error *err);
void keys_clear(struct keys *keys);

/* Encrypts and authenticates an object. keys_unseal accepts it only under the same `name`. */
GBytes *keys_seal(const struct keys *keys, const char *name, const json_t *value);
json_t *keys_unseal(const struct keys *keys, const char *name, GBytes *sealed, struct error *err);
