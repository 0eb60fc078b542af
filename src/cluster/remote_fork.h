/*
 * A fork's children on other nodes, which get the capture through the bucket. These functions are
 * for a node that runs some of the children. cluster.h has those for the parent's node.
 */
#pragma once

#include "cluster/context.h"

/* How many children of this size this node would start, after `first_bytes` of memory. */
int remote_fork_room(struct cluster *cluster, uint64_t memory_bytes, uint64_t first_bytes);

/* Start it zeroed, and clear it even after a failure. */
struct remote_parent {
    struct sandbox_record record;
    struct capture *capture;
};

void remote_parent_clear(struct remote_parent *parent);

/* Loads the parent that the body of a peer request describes. The caller has a store scope. */
int remote_fork_receive(struct cluster *cluster, const json_t *body, struct remote_parent *out,
                        struct error *err);
