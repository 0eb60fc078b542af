/* The state of one Firecracker, which the files of this backend share. */
#pragma once

#include "vmm/served_disk.h"

struct firecracker {
    struct vmm vmm;
    int state; /* Anonymous files through which Firecracker reads and writes snapshots. */
    int diff;  /* Only a booted VM has this. */
    /* Without FUSE, and in a VM that release 0.1.0 started, Firecracker has a raw copy instead. */
    struct served_disk disk;
    bool has_devices;
    bool gets_mapper;
    bool booted; /* The VM was booted, so its memory is not a mapping of the memory image. */
};

static inline struct firecracker *firecracker_of(struct vmm *vmm)
{
    return (struct firecracker *)vmm;
}
