/* Connections that have been upgraded, which the HTTP server no longer ends by itself. */
#pragma once

#include "api/http/proxy.h"

struct upgrades {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    bool closing;
};

void upgrades_close(struct upgrades *upgrades);

/* For the upgrade handler: has the carrier relay a plain socket, then ends the connection. */
void upgrade_serve(struct transport *transport, struct MHD_UpgradeResponseHandle *handle);
