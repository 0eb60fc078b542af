/* Ports on the host's loopback that lead to ports in one sandbox. They end with it, or the daemon.
 */
#pragma once

#include "base/json.h"

struct sandbox;

/* `host_port` 0 takes the one that this port has, or any. Returns {port, address}. */
json_t *forwards_open(struct sandbox *sandbox, int port, int host_port, struct error *err);

/* `port` 0 closes all. Connections that are open go on. False if there was none. */
bool forwards_close(struct sandbox *sandbox, int port);

/* The caller holds the sandbox's `lock`. */
json_t *forwards_describe(const struct sandbox *sandbox);
