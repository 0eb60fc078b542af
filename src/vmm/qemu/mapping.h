/* The daemon's side of mapper/main.c, which maps a memory image's segments inside QEMU. */
#pragma once

#include "vmm/vmm.h"

#define MAPPING_SOCKET "mapper.sock"

/*
 * Whether `program` can preload the mapper. A script cannot, since every program that the script
 * starts would load the mapper too.
 */
bool mapping_can_preload(const char *program);

/* Returns a new descriptor of the mapper's library. */
int mapping_open_library(struct error *err);

/*
 * Maps all segments of vmm->memory into a QEMU that has mapped segment 0 and has not run yet. If
 * this QEMU has no mapper, the image must be flat.
 */
int mapping_begin(struct vmm *vmm, struct error *err);

/*
 * Moves a stopped guest onto `image`, which must equal the guest's memory. On failure, either the
 * guest is still on its old image or QEMU has been killed. `agent` is the daemon's end of the
 * agent's socket.
 */
int mapping_replace(struct vmm *vmm, struct memory_image *image, int agent, struct error *err);

/*
 * Waits for any request that an earlier daemon sent the mapper, and then sets vmm->memory to the
 * image that is mapped.
 */
int mapping_adopt(struct vmm *vmm, struct error *err);
