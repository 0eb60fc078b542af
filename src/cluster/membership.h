/* This node's lease, and the records that nodes keep of themselves. Any thread may call. */
#pragma once

#include "cluster/context.h"
#include "cluster/node.h"

#define NODES "nodes/"

struct membership *membership_new(void);
void membership_free(struct membership *membership);

/* Takes a new lease. Fails if another host holds this node's name. */
int membership_join(struct cluster *cluster, struct error *err);
void membership_leave(struct cluster *cluster);

/* Renews the lease, or joins anew. Returns how long to wait until the next call. */
int64_t membership_beat(struct cluster *cluster);

/* The present lease, which changes with each join; 0 if there is none. */
int64_t membership_lease(const struct cluster *cluster);

/* Fails from a third of the lease before etcd could let it expire. Never blocks. */
int membership_check(const struct cluster *cluster, struct error *err);

/* This node as it is now. */
void membership_describe(struct cluster *cluster, struct node *out);

/* Writes that to etcd, if it has changed. */
void membership_advertise(struct cluster *cluster);

/* The nodes that have a lease, as struct node. In a large cluster the list is up to a second old.
 */
GArray *membership_list(struct cluster *cluster, struct error *err);

/* ERROR_NOT_FOUND unless that node has a lease. */
int membership_find(struct cluster *cluster, const char *name, struct node *out, struct error *err);

bool membership_is_self(const struct cluster *cluster, const struct node *node);
