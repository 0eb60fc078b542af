/*
 * Keeps this node's sandboxes and their records in step. A sandbox is in a node's registry only
 * while its record names that node, or until the node, which is frozen meanwhile, finds out.
 */
#pragma once

#include "cluster/cluster.h"

struct custody *custody_new(void);
void custody_free(struct custody *custody);

/* In this order, around host_start. The second destroys what was taken from a daemon before. */
void custody_attach(struct cluster *cluster);
int custody_review_catalog(struct cluster *cluster, struct error *err);
void custody_begin(struct cluster *cluster);

/* Fails unless this node has its lease, and has checked its sandboxes since it got that. */
int custody_check(struct cluster *cluster, struct error *err);

/* Freezes every sandbox while that fails, and thaws them afterwards. Never blocks. */
void custody_fence(struct cluster *cluster);

/* Checks the sandboxes under a new lease, and repeats the writes that failed. */
void custody_mend(struct cluster *cluster);

/* The same for one sandbox, whose record names this node though it is not here. */
int custody_settle(struct cluster *cluster, const char *id, struct error *err);

/* Takes one that nobody holds: 1 if done, and 0 if its record has changed. */
int custody_take(struct cluster *cluster, const json_t *entry, struct error *err);

/* Takes each such one whose time is up, for the keeper to remove. */
int custody_take_expired(struct cluster *cluster, struct error *err);

/* Leaves one to any node, unless it is running: 1 if done, or 0. */
int custody_release(struct cluster *cluster, struct sandbox *sandbox, struct error *err);
