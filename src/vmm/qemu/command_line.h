/* Configures QEMU: the arguments that define the VM, and the descriptors that they name. */
#pragma once

#include "vmm/qemu/chain.h"
#include "vmm/vmm.h"

/* The descriptor numbers inside QEMU. The disk's layers start at QEMU_FD_LAYERS. */
enum {
    QEMU_FD_QMP = 3,
    QEMU_FD_AGENT,
    QEMU_FD_CONSOLE,
    QEMU_FD_MEMORY,
    QEMU_FD_STATE, /* The kernel for a cold boot, otherwise the incoming device state. */
    QEMU_FD_INITRAMFS,
    QEMU_FD_IMAGE,
    QEMU_FD_FRAMES,
    QEMU_FD_MAPPER_LISTENER,
    QEMU_FD_MAPPER_LIBRARY,
    QEMU_FD_MODULES,
    QEMU_FD_PMEM,
    QEMU_FD_LAYERS = QEMU_FD_PMEM + PMEM_COUNT,

    /* In the jail, these take the layers' place. QEMU has the first, and its disk server the rest.
     */
    QEMU_FD_DISK = QEMU_FD_LAYERS,
    QEMU_FD_DISK_SOCKET,
    QEMU_FD_DISK_SERVER,
    QEMU_FD_DISK_LISTENER,
};

enum { QEMU_FDSET_IMAGE = 1, QEMU_FDSET_DEVICES, QEMU_FDSET_MODULES };

/*
 * Returns QEMU's arguments, ending with NULL. They expect a read-only descriptor for each layer, in
 * order, and then a writable descriptor for the top layer. If `layers` is NULL, they expect an NBD
 * server behind QEMU_FD_DISK instead.
 */
GPtrArray *qemu_command_line(const char *program, const struct vmm_launch *launch,
                             const struct layers *layers);

/*
 * Returns the paths where this QEMU may keep the firmware and the TCG module, for the jail to
 * mount. The list ends with NULL.
 */
GPtrArray *qemu_own_files(const char *program);
