/* Configures Firecracker: the API requests that define the VM, and the descriptors they name. */
#pragma once

#include "base/json.h"
#include "vmm/vmm.h"

#define FC_VSOCK_SOCKET "vsock.sock"

/* Saved state names files by these descriptor numbers, so the numbers must never change. */
enum {
    FC_FD_MEMORY = 3,
    FC_FD_STATE,
    FC_FD_DIFF,
    FC_FD_CONSOLE,
    FC_FD_IMAGE,
    FC_FD_DISK,
    FC_FD_KERNEL,
    FC_FD_INITRAMFS,
    FC_FD_FRAMES, /* The tap's packet socket, which Firecracker only keeps open for the daemon. */
    FC_FD_MODULES,
    FC_FD_MAPPER_LISTENER,
    FC_FD_MAPPER,
    FC_FD_DISK_SERVER, /* The disk server takes these two, and Firecracker never has them. */
    FC_FD_DISK_LISTENER,
    FC_FD_PMEM,
    FC_FD_DISK_SOCKET = FC_FD_PMEM + PMEM_COUNT, /* For a disk server without FUSE. */
    FC_FD_COUNT,
};

/* Returns the path by which Firecracker opens its descriptor `fd`, as a new JSON string. */
json_t *fc_config_path(int fd);

/* Adds a disk server to Firecracker's jail and descriptors, all but its listening socket. */
int fc_config_add_server(struct jail_spec *jail, int *fds, struct error *err);

/* Comes before the other requests. */
int fc_config_console(struct vmm *vmm, struct error *err);

/* Defines the VM that fc_config_start boots. */
int fc_config_machine(struct vmm *vmm, const struct vmm_launch *launch, struct error *err);

/* Both calls start the guest. fc_config_load restores the state that is in FC_FD_STATE. */
int fc_config_start(struct vmm *vmm, struct error *err);
int fc_config_load(struct vmm *vmm, struct error *err);
