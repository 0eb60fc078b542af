/* Requests for a server inside a guest, chosen by E2B's headers or host names, and passed through.
 */
#pragma once

#include "api/request.h"

extern const struct route guest_port_route;

/* The connections that have been upgraded, which the HTTP server no longer ends by itself. */
struct upgrades {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    bool closing;
};

void upgrades_close(struct upgrades *upgrades);
