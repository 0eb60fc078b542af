/* Ports on this host's loopback for sandboxes on other nodes. They follow a sandbox that moves. */
#pragma once

#include "cluster/cluster.h"

struct tunnels *tunnels_new(struct cluster *cluster);
void tunnels_free(struct tunnels *tunnels);

/* A stand-in for the sandbox of that entry, to open forwards on. Any thread may call. */
struct sandbox *tunnels_stand_in(struct tunnels *tunnels, const json_t *entry, struct error *err);

/* Whether one of that sandbox's leads to `port`. */
bool tunnels_lead_to(struct tunnels *tunnels, const char *id, int64_t port);

/* Now and then closes those whose sandboxes are gone. Only one thread may call. */
void tunnels_tend(struct tunnels *tunnels);
