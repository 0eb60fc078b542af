/*
 * Keeps this node's sandboxes and their records in etcd in step. A sandbox is in a node's table
 * only while its record names that node. The exception is a node that has lost its lease, and such
 * a node is fenced until it has checked its records.
 */
#pragma once

#include "cluster/records.h"

struct ownership *ownership_new(void);
void ownership_free(struct ownership *ownership);

/* Gives the supervisor its ownership_ops. */
void ownership_attach(struct cluster *cluster);

/* Before supervisor_start: drops the rows of sandboxes that this node no longer owns. */
int ownership_review_catalog(struct cluster *cluster, struct error *err);

/* After supervisor_start: gives the adopted sandboxes this node's name. */
void ownership_begin(struct cluster *cluster);

/* Suspends every VMM while cluster_check fails, and lets them run afterwards. Never blocks. */
void ownership_fence(struct cluster *cluster);

/* Checks the sandboxes under a new lease, and repeats the writes to etcd that failed. */
void ownership_reconcile(struct cluster *cluster);

/* Brings one record in etcd up to date now. */
int ownership_reconcile_one(struct cluster *cluster, const char *id, struct error *err);

/* Drops a lost sandbox if the node with its disk has taken it back meanwhile. */
void ownership_recheck_lost(struct cluster *cluster, struct sandbox *sandbox);

/* The error for a sandbox whose owner changes faster than it can be found. Returns -1. */
int ownership_keeps_moving(const char *reference, struct error *err);

/* Takes a sandbox that no node owns. Returns 1 when done, and 0 if the record has changed. */
int ownership_take(struct cluster *cluster, const struct cluster_record *record, struct error *err);

/* Takes each unowned sandbox whose time is up, so that the reaper removes it. */
int ownership_take_expired(struct cluster *cluster, struct error *err);

/*
 * Gives up a sandbox, so that any node can take it. Returns 1 when done, and 0 if the sandbox is
 * live or removed, or its record has changed.
 */
int ownership_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err);
