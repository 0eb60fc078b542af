/* Ports on this host's loopback for sandboxes on other nodes. They follow a sandbox that moves. */
#pragma once

#include "cluster/context.h"

struct tunnels *tunnels_new(struct cluster *cluster);
void tunnels_free(struct tunnels *tunnels);

/*
 * A new reference to the forwards of sandbox `id` on this host. Without `create`, NULL if there are
 * none. Any thread may call.
 */
struct forwards *tunnels_forwards(struct tunnels *tunnels, const char *id, bool create);

/* Now and then closes the ports of sandboxes that are gone. Only one thread may call. */
void tunnels_close_orphans(struct tunnels *tunnels);
