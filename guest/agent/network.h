/* The guest's network interfaces, and the relay by which the host reaches a guest's port. */
#pragma once

#include "base/error.h"

/* Brings up loopback and any network device. Returns 1 with a device, 0 without, or -1. */
int network_prepare(struct error *err);

/*
 * The helper "bridge". It connects to a port on loopback, writes one byte to say so, and then
 * relays standard input and output until the server closes or the host stops reading.
 */
int network_bridge(const char *port, struct error *err);
