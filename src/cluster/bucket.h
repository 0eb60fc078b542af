/* The cluster's folder in S3: which cluster owns it, its objects' names, and checked reads. */
#pragma once

#include "cluster/context.h"

/* Names the cluster's id in three places: an etcd key, an S3 object and a setting of the home. */
#define CLUSTER_IDENTITY "cluster"

/* The folders of packs, and of manifests' pack maps. */
#define BUCKET_PACKS "packs"
#define BUCKET_MAPS "maps"

/* Fails unless the folder is this cluster's. The first node of this format marks it so. */
int bucket_check(struct cluster *cluster, struct error *err);

/* Returns "FOLDER/DIGEST", the path both in the home and in the bucket. Free with g_free. */
char *bucket_name(enum stored_kind kind, const char *digest);

/*
 * These check what they read against its digest. A missing file is ERROR_NOT_FOUND. Only format 1
 * has stored objects as files of their own.
 */
GBytes *bucket_get_object(struct cluster *cluster, const char *digest, struct error *err);
GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err);

/* Read and write the JSON object FOLDER/DIGEST, which is sealed under the cluster key. */
json_t *bucket_get_sealed(struct cluster *cluster, const char *folder, const char *digest,
                          struct error *err);
int bucket_put_sealed(struct cluster *cluster, const char *folder, const char *digest,
                      const json_t *value, struct error *err);
