/* The virtual hardware, as QEMU's arguments and the descriptors that they refer to. */
#pragma once

#include "vmm/qemu/chain.h"
#include "vmm/vmm.h"

/* The numbers that QEMU sees. Layers follow. */
enum {
    QEMU_FD_QMP = 3,
    QEMU_FD_AGENT,
    QEMU_FD_CONSOLE,
    QEMU_FD_MEMORY,
    QEMU_FD_STATE, /* the kernel for a cold boot, else the incoming device state */
    QEMU_FD_INITRAMFS,
    QEMU_FD_IMAGE,
    QEMU_FD_FRAMES,
    QEMU_FD_MAPPER_LISTENER,
    QEMU_FD_MAPPER_LIBRARY,
    QEMU_FD_LAYERS,
};

enum { QEMU_FDSET_IMAGE = 1, QEMU_FDSET_DEVICES };

/* Each layer has a read-only descriptor, in order, and the top one a writable one after those. */
GPtrArray *qemu_command_line(const char *program, const struct vmm_launch *launch,
                             const struct layers *layers);

/* Where this QEMU may keep the firmware and the module that this hardware needs. Ends with NULL. */
GPtrArray *qemu_own_files(const char *program);
