/* Has the mapper in a QEMU map the layers of a memory image. See mapper/main.c. */
#pragma once

#include "vmm/vmm.h"

#define MAPPING_SOCKET "mapper.sock"

/* A script is not given the mapper, since each program that it starts would load it. */
bool mapping_suits(const char *program);

/* Returns a descriptor of the library. */
int mapping_open_library(struct error *err);

/* For a QEMU that has mapped layer 0 and has not run yet. Without a mapper, the image must be flat.
 */
int mapping_begin(struct vmm *vmm, struct error *err);

/*
 * Moves a stopped guest onto `image`, which must equal its memory. If it fails, the guest stays on
 * its own image, or the process has been killed. `agent` is our end of the agent's socket.
 */
int mapping_replace(struct vmm *vmm, struct memory_image *image, int agent, struct error *err);

/* Waits for work that an earlier daemon gave the mapper, and finds the image that is mapped. */
int mapping_adopt(struct vmm *vmm, struct error *err);
