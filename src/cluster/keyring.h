/*
 * Which cluster keys are in use. The record CLUSTER_IDENTITY in etcd is sealed under the current
 * key, so the line of the key file that opens it is that key. Any thread may call. Every key and
 * identity lives as long as the keyring, and never changes.
 */
#pragma once

#include "cluster/keys.h"

#define KEYRING_FILE "cluster-key"

/* Names the cluster's id in three places: an etcd key, an S3 object and a setting of the home. */
#define CLUSTER_IDENTITY "cluster"

enum { CLUSTER_FORMAT = 2 };

struct identity {
    int64_t revision; /* of the record; 0 until one has been read */
    int64_t format;
    struct digest id; /* random, from the cluster's first node */

    struct keys *current;
    struct keys *previous; /* NULL unless some data may still be under that key */
    json_t *retired;       /* a set of the fingerprints of all earlier keys */
    bool has_plaintext;    /* the bucket may still have what format 1 stored */
    bool history_kept;     /* etcd refused to forget the values from before the last change */

    /* These outlast a change of the key. Format 1 derived them from its key. */
    struct digest manifest_key;
    struct digest api_key;
    bool api_key_is_derived;
};

/* The record's value. */
json_t *identity_to_json(const struct identity *identity);

/* Whether anything is still to be encrypted under the current key. */
static inline bool identity_is_changing(const struct identity *identity)
{
    return identity->previous || identity->has_plaintext;
}

/* Whether one of its keys is the key that the cluster had in format 1. */
bool identity_has_key_of_format_1(const struct identity *identity);

/* The key file is `path`, or KEYRING_FILE in the home if that is NULL. Borrows both arguments. */
struct keyring *keyring_new(int home_dir, const char *path, struct error *err);
void keyring_free(struct keyring *keyring);
DEFINE_CLEANUP(struct keyring *, keyring_free)

/* The key file's path, for messages. */
const char *keyring_file_name(const struct keyring *keyring);

/* The latest known identity. Until a record has been read, it is that of a new cluster. */
const struct identity *keyring_identity(const struct keyring *keyring);

/* Adopts the record, unless a later one is known. Reads the key file again if need be. */
int keyring_adopt(struct keyring *keyring, GBytes *sealed, int64_t revision, struct error *err);

/* Reads the key file again, and returns the key on its first line. */
struct keys *keyring_read_first(struct keyring *keyring, struct error *err);

/*
 * Fails unless the key file has the key with this fingerprint, and that key is not retired. Peers
 * may then use it for `life_ms`, since they will not all learn of the change at once.
 */
int keyring_expect(struct keyring *keyring, const char *fingerprint, int64_t life_ms,
                   struct error *err);

/* The keys that a peer may have. The first is the current one, and the others may be NULL. */
struct peer_keys {
    const struct keys *each[3];
};

struct peer_keys keyring_peer_keys(const struct keyring *keyring);
bool keyring_accepts_peer(const struct keyring *keyring, const char *secret);

/* Returns the current key, and counts the caller among its `writers` until keyring_end_write. */
struct keys *keyring_begin_write(const struct keyring *keyring);
void keyring_end_write(struct keys *keys);
DEFINE_CLEANUP(struct keys *, keyring_end_write)
