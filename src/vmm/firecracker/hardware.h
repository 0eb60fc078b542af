/* The virtual hardware, as Firecracker's requests and the descriptors that they refer to. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

/* Saved state names files by these numbers, so they are the same in every jail, for ever. */
enum {
    FC_FD_MEMORY = 3,
    FC_FD_STATE,
    FC_FD_DIFF,
    FC_FD_CONSOLE,
    FC_FD_IMAGE,
    FC_FD_DISK,
    FC_FD_KERNEL,
    FC_FD_INITRAMFS,
    FC_FD_FRAMES, /* it only holds this for us */
    FC_FD_COUNT,
};

json_t *hardware_path(int fd);

/* Both let the guest run. The state to load is in FC_FD_STATE. */
int hardware_boot(struct vmm *vmm, const struct vmm_launch *launch, struct error *err);
int hardware_load(struct vmm *vmm, struct error *err);
