/*
 * Keeps this node's sandboxes and their records in step. A sandbox is in a node's registry only
 * while its record names that node, or until the node, which is frozen meanwhile, finds out.
 */
#pragma once

#include "cluster/cluster.h"

struct ownership *ownership_new(void);
void ownership_free(struct ownership *ownership);

/* In this order, around host_start. The second destroys what was taken from a daemon before. */
void ownership_attach(struct cluster *cluster);
int ownership_review_catalog(struct cluster *cluster, struct error *err);
void ownership_begin(struct cluster *cluster);

/* Fails unless this node has its lease, and has checked its sandboxes since it got that. */
int ownership_check(struct cluster *cluster, struct error *err);

/* Freezes every sandbox while that fails, and thaws them afterwards. Never blocks. */
void ownership_fence(struct cluster *cluster);

/* Checks the sandboxes under a new lease, and repeats the writes that failed. */
void ownership_mend(struct cluster *cluster);

/* The same for one sandbox, whose record names this node though it is not here. */
int ownership_settle(struct cluster *cluster, const char *id, struct error *err);

/* Takes one that nobody holds: 1 if done, and 0 if its record has changed. */
int ownership_take(struct cluster *cluster, const json_t *entry, struct error *err);

/* Takes each such one whose time is up, for the keeper to remove. */
int ownership_take_expired(struct cluster *cluster, struct error *err);

/* Leaves one to any node, unless it is running: 1 if done, or 0. */
int ownership_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err);
