/* The guest's own interfaces, and a way in to its ports. */
#pragma once

#include "base/error.h"

/* Brings up loopback, and the network device if there is one. Returns 1 if there is. */
int network_prepare(struct error *err);

/* In a helper: joins standard input and output to a port on loopback. Writes one byte first. */
int network_bridge(const char *port, struct error *err);
