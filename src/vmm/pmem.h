/*
 * Read-only devices that a guest maps straight from the host's page cache, as persistent memory.
 * Each is made of ranges of several files.
 */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <stdint.h>

#define PMEM_MAX_BYTES (INT64_C(256) << 30)

enum { PMEM_IMAGE, PMEM_MOUNTS, PMEM_COUNT };

struct pmem_range {
    uint64_t position; /* On the device. */
    uint64_t size;
    uint64_t offset;
    int fd;
};

/* The contents of a VM's devices. Reference-counted. */
struct pmem {
    GArray *ranges[PMEM_COUNT]; /* What no range covers reads as zeros. */
    GPtrArray *owners;          /* Whatever keeps the ranges' descriptors open. */
};

struct pmem *pmem_new(GDestroyNotify free_owner);
struct pmem *pmem_ref(struct pmem *pmem);
void pmem_unref(struct pmem *pmem);
DEFINE_CLEANUP(struct pmem *, pmem_unref)

/* Rounds a size up to one that a device can have. */
uint64_t pmem_round(uint64_t bytes);

/* A VMM's side of its devices. */
struct pmem_backing {
    int files[PMEM_COUNT]; /* The empty files, open for writing until they are filled; or -1. */
    struct pmem *contents; /* What pmem_fill is yet to put there, or NULL. */
};
#define PMEM_BACKING_NONE ((struct pmem_backing){ .files = { -1, -1 } })

void pmem_backing_clear(struct pmem_backing *backing);

/* Replaces what the next pmem_fill puts into the devices. `contents` may be NULL. */
void pmem_set(struct pmem_backing *backing, struct pmem *contents);
