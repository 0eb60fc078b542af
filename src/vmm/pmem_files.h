/*
 * A VMM takes one file for a pmem device, so it gets an empty one, and the mapper maps the device's
 * ranges over that. Without a mapper, they are copied into the empty file.
 */
#pragma once

#include "vmm/vmm.h"

/*
 * Creates an empty file for each size but 0. Puts in `fds` a read-only descriptor of each, or -1,
 * for the VMM.
 */
int pmem_create(struct vmm *vmm, const uint64_t *bytes, int *fds, struct error *err);

/*
 * Fills each empty device that has ranges. If the VMM has a mapper, it must have mapped the files.
 * The guest must not be using those devices.
 */
int pmem_fill(struct vmm *vmm, struct error *err);
