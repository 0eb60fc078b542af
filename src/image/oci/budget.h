/* Counts one import's bytes and entries against the configured limits. Any thread may call. */
#pragma once

#include "image/unpack.h"
#include "store/store.h"

#include <stdatomic.h>

enum budget_limit { BUDGET_WITHIN, BUDGET_BYTES, BUDGET_ENTRIES };

struct budget {
    struct store *store; /* Supplies the limits and the free space. */
    int scratch;
    int hangup_fd;
    unsigned
        slack; /* Allows this many times the limits more, for what later layers have deleted. */
    atomic_bool aborted;
    _Atomic enum budget_limit passed;
    _Atomic uint64_t bytes;
    _Atomic uint64_t written;
    _Atomic uint64_t entries;
    _Atomic uint64_t name_bytes;
};

/*
 * Returns false once the client has gone or a part of the import has failed. `budget` points to a
 * struct budget, and is untyped so that this can be a callback.
 */
bool budget_goes_on(void *budget);

/* Fails with the error of a limit that has been passed. */
int budget_refuse(struct budget *budget, enum budget_limit passed, struct error *err);

/* The first counts against the limit, the second against the disk's free space, the third both. */
int budget_count_bytes(struct budget *budget, uint64_t bytes, struct error *err);
int budget_take_room(struct budget *budget, uint64_t bytes, struct error *err);
int budget_take_bytes(struct budget *budget, uint64_t bytes, struct error *err);

/* Counts one entry, whose names and attributes take `name_bytes` of memory. */
int budget_take_entry(struct budget *budget, size_t name_bytes, struct error *err);

/* Returns a new spool: an unlinked file in the scratch folder. */
int budget_spool(const struct budget *budget, struct error *err);

/* Writes to `spool` at `*end`, and advances `*end`. A long run of zeros becomes a hole. */
int budget_append(struct budget *budget, int spool, uint64_t *end, const void *data, size_t size,
                  struct error *err);

/* As budget_append, for the contents of the unpacker's present entry. */
int budget_copy(struct budget *budget, struct unpacker *unpacker, int spool, uint64_t *end,
                struct error *err);
