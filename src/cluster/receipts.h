/* The rows of CATALOG_REPLIES in etcd, where a retry finds them after its sandbox has moved. */
#pragma once

#include "cluster/cluster.h"

/* ERROR_NOT_FOUND if there is none. */
json_t *receipts_get(struct cluster *cluster, const char *key, struct error *err);

/*
 * Keeps `row` until it expires, in place of the one that names the attempt `earlier` and has no
 * reply, or with NULL of none. ERROR_UNAVAILABLE if another node has come in between.
 */
int receipts_replace(struct cluster *cluster, const char *earlier, const json_t *row,
                     struct error *err);
