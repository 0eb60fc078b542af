/* Prepares what the networks of all sandboxes share. */
#pragma once

#include "config/config_network.h"
#include "store/catalog.h"

/*
 * Checks the daemon's ceiling, settles its limit on connections, and loads the authority, which is
 * made at the first start. Call it before the first network_new, and after joining a cluster, whose
 * nodes have one authority.
 */
int network_setup(struct config_network *settings, struct catalog *catalog, struct error *err);
