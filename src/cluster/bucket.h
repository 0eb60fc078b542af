/* The cluster's folder in S3: whose it is, its names, and checked reads of its small objects. */
#pragma once

#include "cluster/context.h"

/* The key in etcd, the object in the bucket and the home's setting that have the cluster's id. */
#define CLUSTER_IDENTITY "cluster"

/* Fails unless the folder is this cluster's. The first node claims it. */
int bucket_check(struct cluster *cluster, struct error *err);

/* "FOLDER/DIGEST", in the home and in the bucket. Free with g_free. */
char *bucket_name(enum stored_kind kind, const char *digest);

/* These check what they read against its digest. What is missing is ERROR_NOT_FOUND. */
GBytes *bucket_get_object(struct cluster *cluster, const char *digest, struct error *err);
GBytes *bucket_get_manifest(struct cluster *cluster, const char *id, struct error *err);
