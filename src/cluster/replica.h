/* The store as a cache of the bucket: fetching what it lacks. publish.h is the other way. */
#pragma once

#include "cluster/cluster.h"

/* Gives the host's store the cluster's key, and its remote. */
void replica_attach(struct cluster *cluster);

/* "FOLDER/DIGEST", in the home and in the bucket. Free with g_free. */
char *replica_name(enum stored_kind kind, const char *digest);

/* From the bucket, and checked. One that is missing is ERROR_NOT_FOUND. */
GBytes *replica_get_object(struct cluster *cluster, const char *digest, struct error *err);
GBytes *replica_get_manifest(struct cluster *cluster, const char *id, struct error *err);
