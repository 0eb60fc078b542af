/* The way to the agent. Each snapshot and each restore resets it. Both set vmm->agent. */
#pragma once

#include "vmm/vmm.h"

#define VSOCK_SOCKET "vsock.sock"

/* To an agent that is known to listen. Does not wait for the guest. */
int vsock_connect(struct vmm *vmm, struct error *err);

/* To a guest that is booting. */
int vsock_await(struct vmm *vmm, struct error *err);
