/* A daemon as a node of a cluster. docs/cluster.md has the design, and the keys in etcd and S3. */
#pragma once

#include "cluster/etcd.h"
#include "cluster/s3.h"
#include "sandbox/host.h"

#define CLUSTER_OF(pointer, member) \
    ((struct cluster *)((char *)(pointer)-offsetof(struct cluster, member)))

enum { CLUSTER_THREADS = 4 };

struct cluster {
    struct host *host;
    const struct config_cluster *config;
    struct keys keys;
    struct etcd *etcd;
    struct s3 *s3;
    char *id;           /* random, from its first node */
    char *node;         /* this one's name */
    struct digest home; /* tells this home, in this boot, from others that had the name */
    char *address;      /* HOST:PORT of its link */
    atomic_bool draining;

    /* What the rest of the daemon calls. */
    struct store_remote remote;
    struct catalog_share share;
    struct custodian custodian;

    struct membership *membership;
    struct ownership *ownership;
    struct lru *lru;
    struct existence_cache *existence_cache;
    struct tunnels *tunnels;
    GMutex fetching[16]; /* a file is fetched under one of these */

    GThread *threads[CLUSTER_THREADS];
    int closing; /* an eventfd */
};

/* For a host that is open and not yet started. Checks that this node belongs, and joins nothing. */
struct cluster *cluster_open(struct host *host, struct error *err);

/* Joins, and starts the host. `peer_port` is where other nodes will reach this one. */
int cluster_join(struct cluster *cluster, const char *peer_port, struct error *err);

/* Stops the host too. If no sandbox is running, the others need not wait for the lease to end. */
void cluster_close(struct cluster *cluster);
DEFINE_CLEANUP(struct cluster *, cluster_close)

/* False once the daemon is ending. */
bool cluster_sleep(const struct cluster *cluster, int64_t ms);

/* Fails unless the bucket's folder is this cluster's. The first node claims it. */
int cluster_check_bucket(struct cluster *cluster, struct error *err);
