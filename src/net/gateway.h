/*
 * The gateway connects a running guest to its network through a jailed network process. That
 * process starts at the guest's first frame, so a sandbox that sends nothing needs no process. If
 * the process dies, the next frame starts another.
 */
#pragma once

#include "net/network.h"
#include "vmm/vmm.h"

struct gateway;

/*
 * Starts the gateway's thread. Frames that the guest sent earlier are dropped. The thread calls
 * `on_loss` whenever the guest's connections have all been lost.
 */
struct gateway *gateway_start(struct network *network, const struct vmm *vmm,
                              void (*on_loss)(void *data), void *data, struct error *err);

/* Ends the network process, cuts all connections, joins the thread and frees `gateway`. */
void gateway_stop(struct gateway *gateway);
