/* The state of this node, which the modules of src/cluster and src/api/cluster share. */
#pragma once

#include "base/wait.h"
#include "cluster/cluster.h"
#include "cluster/etcd.h"
#include "cluster/s3.h"

#include <stdatomic.h>

/* Finds the cluster from a pointer to one of the tables of functions that it contains. */
#define CLUSTER_OF(pointer, member) \
    ((struct cluster *)((char *)(pointer)-offsetof(struct cluster, member)))

enum { CLUSTER_THREADS = 5 };

struct cluster {
    struct supervisor *supervisor;
    struct artifacts *artifacts;
    const struct config_cluster *config;
    struct keyring *keyring;
    struct etcd *etcd;
    struct s3 *s3;
    char *node;                /* this node's name */
    struct digest incarnation; /* identifies this home in this boot of the host */
    char *address;             /* HOST:PORT of this node's peer API */
    atomic_bool draining;
    atomic_bool collecting; /* a thread has, or is asking for, the right of bucket_gc.h */

    /* The tables through which lower-level code reaches the cluster. */
    struct store_remote remote;
    struct quota_ledger ledger;
    struct catalog_backend backend;
    struct ownership_ops ownership_ops;

    struct membership *membership;
    struct ownership *ownership;
    struct lru *lru;
    struct existence_cache *existence_cache;
    struct map_cache *map_cache;
    struct tunnels *tunnels;
    struct token_index *token_index;
    struct shared_history *shared_history;
    GMutex fetching[16]; /* a blob's digest selects the lock for its download */

    GThread *threads[CLUSTER_THREADS];
    int closing; /* an eventfd */
};

/* Sleeps for `ms` and returns true. Returns false at once if the daemon is ending. */
static inline bool cluster_sleep(const struct cluster *cluster, int64_t ms)
{
    struct error ignored;

    return wait_fd(wait_for_ms(ms), cluster->closing, POLLIN, &ignored) < 0;
}

static inline int cluster_refuse_ending(const struct cluster *cluster, struct error *err)
{
    return cluster_sleep(cluster, 0)
               ? 0
               : error_set(err, ERROR_UNAVAILABLE, "node %s is ending", cluster->node);
}
