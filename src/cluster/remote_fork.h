/*
 * Children of one fork on other nodes, which get the capture through the bucket. cluster.h has the
 * calls of the parent's node, and these are those of a node that runs some of the children.
 */
#pragma once

#include "cluster/context.h"

/* How many children of this size this node would start, after `first_bytes` of memory. */
int remote_fork_room(struct cluster *cluster, uint64_t memory_bytes, uint64_t first_bytes);

/* Start it zeroed. */
struct remote_parent {
    struct sandbox_record record;
    struct capture *capture;
};

void remote_parent_clear(struct remote_parent *parent);

/* Loads the parent that the body of a peer request describes. The caller holds the store lock. */
int remote_fork_receive(struct cluster *cluster, const json_t *body, struct remote_parent *out,
                        struct error *err);
