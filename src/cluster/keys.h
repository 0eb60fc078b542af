/* One cluster key, and all that is derived from it. keyring.h says which key is in use. */
#pragma once

#include "base/digest.h"
#include "base/json.h"

#include <gnutls/gnutls.h>
#include <stdatomic.h>

struct keys {
    char *secret;
    struct digest fingerprint; /* names the key, and opens nothing */
    uint8_t records[BLAKE3_KEY_LEN];
    uint8_t names[BLAKE3_KEY_LEN];
    struct digest peer; /* the secret that each peer request carries */
    atomic_int writers; /* the threads that are writing to the bucket under this key */

    /* Every node has the same key pair for TLS, and accepts no other. */
    char *certificate;
    char *private_key;
    gnutls_certificate_credentials_t credentials;
    char *pin; /* the public key's hash, for CURLOPT_PINNEDPUBLICKEY */
};

struct keys *keys_new(const char *secret, struct error *err);
void keys_free(struct keys *keys);
DEFINE_CLEANUP(struct keys *, keys_free)

/* Derives a secret for one `use`, which must never be used for anything else. */
struct digest keys_derive(const struct keys *keys, const char *use);

/* The name that stands for `digest` in the bucket. Without the key, it confirms no contents. */
struct digest keys_hide(const struct keys *keys, const char *digest);

/* Encrypts and authenticates. keys_unseal accepts the result only under the same `name`. */
GBytes *keys_seal(const struct keys *keys, const char *name, GBytes *plain);
GBytes *keys_unseal(const struct keys *keys, const char *name, GBytes *sealed, struct error *err);

/* The same for a JSON object. */
GBytes *keys_seal_json(const struct keys *keys, const char *name, const json_t *value);
json_t *keys_unseal_json(const struct keys *keys, const char *name, GBytes *sealed,
                         struct error *err);
