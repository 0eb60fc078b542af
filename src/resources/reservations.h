/*
 * Capacity checks for memory and disk space. Work under way reserves what it is about to use, and a
 * check subtracts all reservations from what the kernel reports. Any thread may call.
 */
#pragma once

#include "config/config.h"
#include "resources/host_stats.h"

#include <stdbool.h>

enum resource { RESOURCE_MEMORY, RESOURCE_DISK, RESOURCE_COUNT };

struct reservations;

/*
 * Callbacks into the code that runs the VMs. Their caller may hold a sandbox's `busy` lock.
 * `private_bytes` also runs under the mutex of struct reservations.
 */
struct memory_consumer {
    uint64_t (*private_bytes)(void *data); /* summed over all VMMs */
    void (*reclaim)(void *data);           /* frees memory that only saves time */
    void *data;
};

/* Borrows `config` and `dir`, a folder on the disk to measure. */
struct reservations *reservations_new(const struct config *config, int dir);
void reservations_free(struct reservations *reservations);

/* Call before any other thread uses `reservations`. */
void reservations_set_consumer(struct reservations *reservations, struct memory_consumer consumer);

/* Measures a resource now, without subtracting the reservations. */
struct resource_stat reservations_measure(struct reservations *reservations,
                                          enum resource resource);

/* The bytes that must stay available: min_free_memory or min_free_disk. 0 if there is no floor. */
uint64_t reservations_floor(const struct reservations *reservations, enum resource resource);

/*
 * Returns text such as "200M of memory is available on the host, and min_free_memory keeps 512M
 * free". Free with g_free.
 */
char *reservations_describe(const struct reservations *reservations, enum resource resource,
                            const struct resource_stat *measured);

struct demand {
    uint64_t bytes[RESOURCE_COUNT];
    /* The work only saves time later, so it leaves twice the floor and reclaims nothing. */
    bool spare;
};

/* Keep a reservation until the kernel's figures show the use. A zeroed struct reserves nothing. */
struct reservation {
    struct reservations *reservations;
    uint64_t bytes[RESOURCE_COUNT];
};

/*
 * Reserves all of `demand` or none of it. If memory is short, asks the consumer to reclaim some,
 * but never waits for room. Fails with ERROR_LIMIT: "`what` would take 2G of memory, but ...".
 */
int reservations_take(struct reservations *reservations, struct demand demand, const char *what,
                      struct reservation *out, struct error *err);

/* Moves up to `part` out of `reservation`, into a new reservation. */
struct reservation reservation_split(struct reservation *reservation, struct demand part);

/* Gives the bytes back. Takes no lock, and may be called twice. */
void reservation_release(struct reservation *reservation);
