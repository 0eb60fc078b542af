/*
 * Gives a restoring Firecracker a memory image of several segments. Its static binary preloads
 * nothing, and reads the guest's memory in the same request that maps it. So the daemon traces
 * Firecracker's main thread up to that mmap, starts the mapper's thread from there, and lets go
 * once the segments are in place. Firecracker installs that thread's seccomp filter only later.
 */
#pragma once

#include "vmm/vmm.h"

/* Returns a borrowed descriptor for FC_FD_MAPPER. */
int fc_memory_mapper(struct error *err);

/*
 * Does fc_config_load, and has vmm->memory mapped in place of FC_FD_MEMORY, which must have the
 * same size. With `boots`, does fc_config_start instead. Either way it does pmem_fill before the
 * guest runs. After a failure the VMM must be destroyed.
 */
int fc_memory_start(struct vmm *vmm, bool boots, struct error *err);
