/* The pages that a VMM has written since it mapped its memory image, read from outside. */
#pragma once

#include "vmm/vmm.h"

#include <sys/types.h>

/* A VMM may map the memory above 4 GiB apart from that below. */
enum { CHANGED_PAGES_MAX_PARTS = 4 };

struct mapped_part {
    uintptr_t address; /* in the VMM */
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

GBytes *changed_pages_read_maps(pid_t pid, struct error *err);

/* Sets the parts from the private mapping of all of layer 0 of `base`. */
int changed_pages_locate(struct changed_pages *pages, GBytes *maps, const struct memory_image *base,
                         struct error *err);

/* Finds the guest's memory and checks that we may read it. The VMM may be running. */
int changed_pages_open(struct changed_pages *pages, const struct vmm *vmm, struct error *err);
void changed_pages_close(struct changed_pages *pages);

/* While the VMM runs: readies `out` for the pages changed so far, as far as it can. */
void changed_pages_reserve(const struct vmm *vmm, struct memory_image *out);

/* The VMM must be stopped. */
int changed_pages_copy(const struct changed_pages *pages, struct memory_image *out,
                       struct error *err);
