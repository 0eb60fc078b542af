/*
 * The cluster's folder in S3: which cluster owns it, and its records. A record is a manifest, a map
 * or a blob's index. It is sealed under the cluster key, and named by keys_hide of its digest.
 */
#pragma once

#include "cluster/context.h"

/* The folders of packs, and of manifests' pack maps. */
#define BUCKET_PACKS "packs"
#define BUCKET_MAPS "maps"

/* Fails unless the folder is this cluster's. The first node of this format marks it so. */
int bucket_check(struct cluster *cluster, struct error *err);

/*
 * Fails if the records are under a key other than the identity's and `next`, which may be NULL.
 * That is so after etcd has been restored from a backup that is older than the key.
 */
int bucket_check_key(struct cluster *cluster, const struct keys *next, struct error *err);

/* Returns 1 if the bucket's note names this key, and 0 if not. */
int bucket_is_under(struct cluster *cluster, const struct keys *keys, struct error *err);

/* Notes in the bucket that its records have moved to the current key. Check the key first. */
int bucket_note_key(struct cluster *cluster, struct error *err);

/* Returns 1 if the bucket may have data of format 1 that this cluster can use, and 0 if not. */
int bucket_may_have_plaintext(struct cluster *cluster, struct error *err);

/* Fails unless the file at `path` is gone, opens under a key in use, or is a plain manifest. */
int bucket_check_record(struct cluster *cluster, const char *path, struct error *err);

/* Returns "FOLDER/DIGEST": the path in the home, and in a bucket of format 1. Free with g_free. */
char *bucket_name(enum stored_kind kind, const char *digest);

/* These look under the current key and the previous one. A missing record is ERROR_NOT_FOUND. */
GBytes *bucket_get(struct cluster *cluster, const char *folder, const char *digest,
                   struct error *err);
json_t *bucket_get_json(struct cluster *cluster, const char *folder, const char *digest,
                        struct error *err);
GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err);

/* Reads a record of the current key by the name that a listing gives. */
json_t *bucket_get_listed(struct cluster *cluster, const char *folder, const char *name,
                          struct error *err);

/* Returns 1 if the record exists under the current key, and 0 if not. */
int bucket_has(struct cluster *cluster, const char *folder, const char *digest, struct error *err);

int bucket_put(struct cluster *cluster, const char *folder, const char *digest, GBytes *plain,
               struct error *err);

/* Fails unless `file`, which is from the bucket, is the manifest `id`. */
int bucket_check_manifest(const struct cluster *cluster, const char *id, GBytes *file,
                          struct error *err);
