/* The state of this node, which the modules of src/cluster and src/api/cluster share. */
#pragma once

#include "base/wait.h"
#include "cluster/cluster.h"
#include "cluster/etcd.h"
#include "cluster/s3.h"

#include <stdatomic.h>

/* From one of the tables below back to the cluster. */
#define CLUSTER_OF(pointer, member) \
    ((struct cluster *)((char *)(pointer)-offsetof(struct cluster, member)))

enum { CLUSTER_THREADS = 4 };

struct cluster {
    struct supervisor *supervisor;
    struct artifacts *artifacts;
    const struct config_cluster *config;
    struct keys keys;
    struct etcd *etcd;
    struct s3 *s3;
    char *id;                  /* random, from the cluster's first node */
    char *node;                /* this node's name */
    struct digest incarnation; /* tells this home, in this boot, from others that had the name */
    char *address;             /* HOST:PORT of this node's peer API */
    atomic_bool draining;

    /* The tables through which the layers below reach the cluster. */
    struct store_remote remote;
    struct catalog_share share;
    struct ownership_ops ownership_ops;

    struct membership *membership;
    struct ownership *ownership;
    struct lru *lru;
    struct existence_cache *existence_cache;
    struct tunnels *tunnels;
    GMutex fetching[16]; /* a file is fetched under one of these */

    GThread *threads[CLUSTER_THREADS];
    int closing; /* an eventfd */
};

/* Returns false, at once, if the daemon is ending. */
static inline bool cluster_sleep(const struct cluster *cluster, int64_t ms)
{
    struct error ignored;

    return wait_fd(wait_for_ms(ms), cluster->closing, POLLIN, &ignored) < 0;
}
