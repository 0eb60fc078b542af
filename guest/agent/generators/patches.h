/* The writes that renew the generators of one process. Start it zeroed. */
#pragma once

#include "proto/frame.h"

typedef void patch_renewer(void *data, size_t size);

struct patches {
    struct writer records;
};

/*
 * Queues a write of `size` bytes. At each patches_apply, `renew` changes a fresh copy of `data`
 * before it is written. Either `data` or `renew` may be NULL.
 */
void patches_add(struct patches *patches, uint64_t address, const void *data, size_t size,
                 patch_renewer *renew);

/* Queues two writes that must agree. `renew` fills `size` bytes, and half go to each address. */
void patches_add_pair(struct patches *patches, uint64_t first, uint64_t second, size_t size,
                      patch_renewer *renew);

/* Makes the queued writes, which obey the process's page protection. A failure sets errno. */
int patches_apply(const struct patches *patches, pid_t pid);

void patches_clear(struct patches *patches);
