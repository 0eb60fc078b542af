/* What one import may use. Any thread may call. */
#pragma once

#include "image/unpack.h"
#include "store/store.h"

#include <stdatomic.h>

struct budget {
    struct store *store; /* for the limits and the free space */
    int scratch;
    int hangup_fd;
    atomic_bool given_up;
    _Atomic uint64_t bytes;
    _Atomic uint64_t entries;
    _Atomic uint64_t name_bytes;
};

/* `budget` is one. False once the client has gone, or a part of the import has failed. */
bool budget_goes_on(void *budget);

int budget_take_bytes(struct budget *budget, uint64_t bytes, struct error *err);

/* For one entry, whose names and attributes take `name_bytes` of memory. */
int budget_take_entry(struct budget *budget, size_t name_bytes, struct error *err);

/* A file without a name. */
int budget_spool(const struct budget *budget, struct error *err);

/* Writes the data of the archive's entry at `*end`, which it moves on. */
int budget_copy(struct budget *budget, struct archive *archive, int spool, uint64_t *end,
                struct error *err);
