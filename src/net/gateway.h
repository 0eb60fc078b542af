/*
 * Joins a running guest to its network. The network process starts at the guest's first frame, so
 * a sandbox that sends none costs none, and again at the next frame if it has died.
 */
#pragma once

#include "net/network.h"
#include "vmm/vmm.h"

struct gateway;

/* Frames from before this are dropped. `on_loss` is called when all connections have been lost. */
struct gateway *gateway_start(struct network *network, const struct vmm *vmm,
                              void (*on_loss)(void *data), void *data, struct error *err);

/* Ends the process and cuts all connections. */
void gateway_stop(struct gateway *gateway);
