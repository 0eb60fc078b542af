/* Connections that have been upgraded, which the HTTP server no longer ends by itself. */
#pragma once

#include "api/request.h"

struct upgrades {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    bool closing;
};

void upgrades_close(struct upgrades *upgrades);

/* For the upgrade handler: has `serve` work on a plain socket, then ends the connection. */
void upgrade_serve(const struct request *request, struct MHD_UpgradeResponseHandle *handle,
                   void (*serve)(void *data, int fd), void *data);
