/* Children of one fork on other nodes, which get the capture through the bucket. */
#pragma once

#include "cluster/peer_conn.h"
#include "sandbox/lifecycle.h"

struct remote_fork {
    struct cluster *cluster;
    struct peer_conns *peer_conns;
    struct sandbox *parent;
    int hangup_fd;
    GArray *shares; /* the plan; start it NULL */
};

void remote_fork_clear(struct remote_fork *remote_fork);

/*
 * Asks other nodes for room, the best first, or only `node` unless that is NULL. `evenly` uses as
 * many as it can, and otherwise as few. Returns how many of `count` children have a place.
 */
int remote_fork_plan(struct remote_fork *remote_fork, int count, const char *node, bool evenly,
                     struct error *err);

/*
 * Has each node of the plan run PEER_ROUTES `route`, all at once. Each gets `order` with
 * {manifest, parent, warnings, first_index, count} added, and answers {items} with one for each
 * child. Returns the items in order; for a node that fails, what `stand_in` makes. Without
 * that, one failure fails all.
 */
json_t *remote_fork_run(struct remote_fork *remote_fork, struct capture *capture, const char *route,
                        const json_t *order, json_t *(*stand_in)(const struct error *why),
                        struct error *err);

/* The nodes' names, in the plan's order. */
json_t *remote_fork_names(const struct remote_fork *remote_fork);

/* On such a node: what an order describes. The caller holds the store. */
struct delivery {
    struct sandbox *parent;
    struct capture *capture;
};

int remote_fork_receive(struct cluster *cluster, const json_t *order, struct delivery *out,
                        struct error *err);
void delivery_clear(struct delivery *delivery);
