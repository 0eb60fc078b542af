/*
 * The memory and the disk space that are left, less what work under way has claimed and is about
 * to use. Any thread may call.
 */
#pragma once

#include "config/config.h"
#include "resources/host_stats.h"

#include <stdbool.h>

enum resource { RESOURCE_MEMORY, RESOURCE_DISK, RESOURCE_COUNT };

struct reservations;

/* Whoever runs the VMs. Both are called with no lock held but a sandbox's `busy` or the store. */
struct memory_consumer {
    uint64_t (*private_bytes)(void *data); /* of all its VMMs */
    void (*reclaim)(void *data);           /* frees the memory that only saves time */
    void *data;
};

/* Borrows `config` and the folder whose disk it watches. */
struct reservations *reservations_new(const struct config *config, int dir);
void reservations_free(struct reservations *reservations);

/* Before any other thread uses it. */
void reservations_set_consumer(struct reservations *reservations, struct memory_consumer consumer);

/* As it is now, whatever is claimed. */
struct resource_stat reservations_measure(struct reservations *reservations,
                                          enum resource resource);

/* What is to stay available; 0 if nothing is. */
uint64_t reservations_floor(const struct reservations *reservations, enum resource resource);

/* "200M of memory is available on the host, and min_free_memory keeps 512M free". */
char *reservations_describe(const struct reservations *reservations, enum resource resource,
                            const struct resource_stat *level);

struct demand {
    uint64_t bytes[RESOURCE_COUNT];
    bool spare; /* only to save time later, so it leaves twice the reserve, and sheds nothing */
};

/* Keep it until the kernel's figures show the use. A zeroed one holds nothing. */
struct reservation {
    struct reservations *reservations;
    uint64_t bytes[RESOURCE_COUNT];
};

/* Never waits for room. Fails with ERROR_LIMIT: "`what` would take 2G of memory, but ...". */
int reservations_take(struct reservations *reservations, struct demand demand, const char *what,
                      struct reservation *out, struct error *err);

/* Moves a part of a claim into one of its own. */
struct reservation reservation_split(struct reservation *reservation, struct demand part);

/* Takes no lock, and may be repeated. */
void reservation_release(struct reservation *reservation);
