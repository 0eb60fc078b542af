/* The writes that renew the generators of one process. Start it zeroed. */
#pragma once

#include "proto/frame.h"

typedef void patch_renewer(void *data, size_t size);

struct patches {
    struct writer records;
};

/* `renew` gets a copy of `data` at each application, and either may be NULL. */
void patches_add(struct patches *patches, uint64_t address, const void *data, size_t size,
                 patch_renewer *renew);

/* `renew` fills `size` bytes, and half of them go to each address. */
void patches_add_pair(struct patches *patches, uint64_t first, uint64_t second, size_t size,
                      patch_renewer *renew);

/* The writes obey the process's page protection. Sets errno on failure. */
int patches_apply(const struct patches *patches, pid_t pid);

void patches_clear(struct patches *patches);
