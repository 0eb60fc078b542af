/* The pages that a VMM has written since it mapped its memory image, read from outside. */
#pragma once

#include "store/memory.h"

#include <sys/types.h>

struct changed_pages {
    pid_t pid;
    int pagemap;
    uintptr_t address; /* of the mapping, in the VMM */
    uint64_t size;
};
#define CHANGED_PAGES_NONE ((struct changed_pages){ .pagemap = -1 })

/* Finds the private mapping of `base` and checks that we may read it. The VMM may be running. */
int changed_pages_open(struct changed_pages *pages, pid_t pid, const struct memory_image *base,
                       struct error *err);
void changed_pages_close(struct changed_pages *pages);

/* The VMM must be stopped. */
int changed_pages_copy(const struct changed_pages *pages, struct memory_image *out,
                       struct error *err);
