/* This node's lease, and the records that nodes keep of themselves. Any thread may call. */
#pragma once

#include "cluster/context.h"
#include "cluster/node.h"

#define NODES "nodes/"

struct membership *membership_new(void);
void membership_free(struct membership *membership);

/* Takes a new lease. Fails if another host has this node's name. */
int membership_join(struct cluster *cluster, struct error *err);
void membership_leave(struct cluster *cluster);

/* Renews the lease, or joins anew. Returns how long to wait until the next call. */
int64_t membership_beat(struct cluster *cluster);

/* The present lease, which changes with each join; 0 if there is none. */
int64_t membership_lease(const struct cluster *cluster);

/* Fails once less than a third of the lease's time is left. Never blocks. */
int membership_check(const struct cluster *cluster, struct error *err);

/* Describes this node as it is now. */
void membership_describe(struct cluster *cluster, struct node *out);

/* Writes this node's description to etcd, if the description has changed. */
void membership_advertise(struct cluster *cluster);

/* Reads the nodes' records now. A node whose record does not open counts as lost. */
json_t *membership_values(struct cluster *cluster, struct error *err);

/*
 * Returns the nodes that have a lease, as an array of struct node that the caller unrefs and must
 * not change. In a large cluster the list is up to a second old.
 */
GArray *membership_list(struct cluster *cluster, struct error *err);

/* Finds a node by name. ERROR_NOT_FOUND unless the node has a lease. */
int membership_find(struct cluster *cluster, const char *name, struct node *out, struct error *err);

bool membership_is_self(const struct cluster *cluster, const struct node *node);
