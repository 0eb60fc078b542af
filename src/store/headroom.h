/*
 * The memory and the disk space that are left, less what work under way has claimed and is about
 * to use. Any thread may call.
 */
#pragma once

#include "store/config.h"
#include "store/gauges.h"

#include <stdbool.h>

enum resource { RESOURCE_MEMORY, RESOURCE_DISK, RESOURCE_COUNT };

struct headroom;

/* Whoever runs the VMs. Both are called with no lock held but a sandbox's `busy` or the store. */
struct headroom_tenant {
    uint64_t (*private_bytes)(void *data); /* of all its VMMs */
    void (*shed)(void *data);              /* frees the memory that only saves time */
    void *data;
};

/* Borrows `config` and the folder whose disk it watches. */
struct headroom *headroom_new(const struct config *config, int dir);
void headroom_free(struct headroom *headroom);

/* Before any other thread uses it. */
void headroom_set_tenant(struct headroom *headroom, struct headroom_tenant tenant);

/* As it is now, whatever is claimed. */
struct gauge headroom_measure(struct headroom *headroom, enum resource resource);

/* What is to stay available; 0 if nothing is. */
uint64_t headroom_reserve(const struct headroom *headroom, enum resource resource);

/* "200M of memory is available on the host, and min_free_memory keeps 512M free". */
char *headroom_describe(const struct headroom *headroom, enum resource resource,
                        const struct gauge *gauge);

struct demand {
    uint64_t bytes[RESOURCE_COUNT];
    bool spare; /* only to save time later, so it leaves twice the reserve, and sheds nothing */
};

/* Keep it until the kernel's figures show the use. A zeroed one holds nothing. */
struct claim {
    struct headroom *headroom;
    uint64_t bytes[RESOURCE_COUNT];
};

/* Never waits for room. Fails with ERROR_LIMIT: "`what` would take 2G of memory, but ...". */
int headroom_claim(struct headroom *headroom, struct demand demand, const char *what,
                   struct claim *out, struct error *err);

/* Moves a part of a claim into one of its own. */
struct claim claim_split(struct claim *claim, struct demand part);

/* Takes no lock, and may be repeated. */
void claim_release(struct claim *claim);
