/* The daemon's side of mapper/serve.c, which maps a memory image's segments inside a VMM. */
#pragma once

#include "vmm/changed_pages.h"

#define MAPPING_SOCKET "mapper.sock"

/*
 * Whether `program` can preload the mapper. A script cannot, since every program that the script
 * starts would load the mapper too.
 */
bool mapping_can_preload(const char *program);

/* Returns a borrowed descriptor of the library to preload. */
int mapping_library(struct error *err);

bool mapping_has_mapper(const GArray *maps);

/* Maps an array of struct pmem_range, for reading, into the device that begins at `address`. */
int mapping_put_files(const struct vmm *vmm, uintptr_t address, const GArray *ranges,
                      struct error *err);

/*
 * Sets vmm->mapped_at, if the VMM has the mapper. The VMM must have mapped segment 0 of `mapped`
 * in one piece, and nothing over it.
 */
int mapping_locate(struct vmm *vmm, const struct memory_image *mapped, struct error *err);

/*
 * Puts vmm->memory and vmm->patch into a VMM whose guest has not run yet. Without vmm->mapped_at,
 * the image must be flat.
 */
int mapping_begin(struct vmm *vmm, struct error *err);

/*
 * Captures the memory of a guest whose vCPUs are stopped. A few changed pages become a patch. After
 * many, the image is completed and the guest is moved onto it, so that later captures need not copy
 * them again. The mapper keeps `keepalive`, which may be -1, open during such a move.
 */
int mapping_capture(struct vmm *vmm, const struct changed_pages *pages, struct vmm_state *state,
                    int keepalive, struct error *err);

/*
 * Waits for any request that an earlier daemon sent the mapper, and then does memory_plan_adopt.
 * Call disk_conn_adopt first.
 */
int mapping_adopt(struct vmm *vmm, int flat, struct error *err);
