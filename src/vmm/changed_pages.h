/* Reads, from outside a VMM, the pages that it has written since it mapped its memory image. */
#pragma once

#include "vmm/process_maps.h"
#include "vmm/vmm.h"

#include <sys/types.h>

/* A VMM may map the memory above 4 GiB separately from the memory below. */
enum { CHANGED_PAGES_MAX_PARTS = 3 };

struct mapped_part {
    uintptr_t address; /* In the VMM's address space. */
    uint64_t offset;
    uint64_t size;
};

struct changed_pages {
    pid_t pid;
    int pagemap;
    struct mapped_part parts[CHANGED_PAGES_MAX_PARTS];
    int count;
};
#define CHANGED_PAGES_NONE ((struct changed_pages){ .pagemap = -1 })

/* Sets the parts from `maps`. Fails unless segment 0 of `base` is mapped privately. */
int changed_pages_locate(struct changed_pages *pages, const GArray *maps,
                         const struct memory_image *base, struct error *err);

/* Finds the guest's memory and checks that we may read it. The VMM may be running. */
int changed_pages_open(struct changed_pages *pages, const struct vmm *vmm, struct error *err);
void changed_pages_close(struct changed_pages *pages);

/*
 * Zeroes in `out` the pages of vmm->memory that the guest has given back, over which its VMM has
 * mapped anonymous memory, and returns their size. It also zeroes those of vmm->patched, which
 * do not count, whatever is mapped there. The vCPUs must be stopped, and the changed pages must be
 * written to `out` afterwards.
 */
int64_t changed_pages_clear(const struct changed_pages *pages, const struct vmm *vmm,
                            struct memory_image *out, struct error *err);

/*
 * Appends a struct mapped_part to `runs` for each run of changed pages, in order, and returns 1. It
 * gives up and returns 0 once they exceed `max_bytes`. The VMM may be running.
 */
int changed_pages_list(const struct changed_pages *pages, uint64_t max_bytes, GArray *runs,
                       struct error *err);

/*
 * Returns the bytes of a running guest's memory that have contents, in `memory` or in the VMM, or
 * -1. The arguments are as in struct vmm. Any thread may call.
 */
int64_t changed_pages_count_used(pid_t pid, uintptr_t mapped_at, const struct memory_image *memory);

/*
 * Reserves room in `out` for the pages that have changed so far, to shorten the later copy. The VMM
 * may be running. Failures are ignored.
 */
void changed_pages_reserve(const struct vmm *vmm, struct memory_image *out);

/* Writes the changed pages to `out`. The vCPUs must be stopped. */
int changed_pages_copy(const struct changed_pages *pages, struct memory_image *out,
                       struct error *err);

/*
 * Returns the guest's memory as an overlay (see memory.h) that reads the changed pages from the VMM
 * itself. The vCPUs must stay stopped for as long as the overlay is read.
 */
struct memory_image *changed_pages_overlay(const struct vmm *vmm, struct error *err);
