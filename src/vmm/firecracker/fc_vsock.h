/* The stream to the guest's agent, which Firecracker carries over vsock. */
#pragma once

#include "vmm/vmm.h"

/*
 * Connects vmm->agent to an agent that is known to listen, without waiting for the guest. Each
 * snapshot and each restore resets the connection. Firecracker's "OK" line is left in the stream,
 * because the agent handshake discards everything that precedes its answer.
 */
int fc_vsock_connect(struct vmm *vmm, struct error *err);

/*
 * Connects vmm->agent to a booting guest. Firecracker delays a request until the guest's driver is
 * up, and then closes the connection if the agent does not listen yet.
 */
int fc_vsock_await(struct vmm *vmm, struct error *err);
