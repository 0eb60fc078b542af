/*
 * A change of the cluster key. docs/cluster.md has the steps. The identity in etcd says whether one
 * is unfinished, and every step may be repeated, so any node can finish it. Every call blocks.
 */
#pragma once

#include "cluster/context.h"

struct rekey_request {
    bool only_wait;   /* changes no key, and finishes what is unfinished */
    bool new_api_key; /* for homes that have none yet */
};

/* Moves the cluster to the key on the first line of this node's key file. Returns the report. */
json_t *rekey_run(struct cluster *cluster, struct rekey_request request,
                  const struct progress *progress, struct error *err);

/* Finishes an unfinished change. ERROR_CONFLICT if another thread or node is collecting. */
int rekey_resume(struct cluster *cluster, struct error *err);

/*
 * This node's part. With the fingerprint of the `next` key, checks that the key file has that key.
 * With NULL, reads the identity, and waits for the writes that are still under the previous key.
 */
int rekey_follow(struct cluster *cluster, const char *next, struct error *err);
