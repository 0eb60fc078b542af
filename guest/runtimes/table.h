/*
 * What a hook tells the agent about its process. The hook maps TABLE_PATH privately and keeps a
 * `struct table` there. The agent finds the mapping in /proc/PID/maps, and while the process is
 * frozen it overwrites each listed range. So a draw costs nothing more, and no thread can race it.
 *
 * A freeze can come between any two instructions: one aligned store publishes each change.
 * A hook and its agent come from one initramfs, so this layout has no version.
 */
#pragma once

#include <stdint.h>

#define RUNTIME_DIR "/run/ramet/runtime"
#define TABLE_PATH RUNTIME_DIR "/table"
#define GENERATION_PATH "/run/ramet/generation"

enum {
    TABLE_BYTES = 4096,
    TABLE_RANGES = 4,
    TABLE_RANGE_MAX_BYTES = 4096,
    TABLE_MAX_SLOTS = 1 << 18,
};

enum {
    TABLE_PYTHON = 1,
    TABLE_NUMPY = 2,
    TABLE_NODE = 4,
    TABLE_REFUSED = 8, /* a self-test failed, or a generator could not be listed */
};

enum { TABLE_KEY_FREE, TABLE_KEY_REMOVED };

struct table_range {
    uint64_t address; /* 0 ends the list */
    uint64_t size;    /* of random bytes to write; 0 writes `word` instead */
    uint64_t word;
};

struct table_entry {
    uint64_t key; /* the generator's address, or TABLE_KEY_* */
    uint64_t keeper;
    struct table_range ranges[TABLE_RANGES];
};

struct table_slots {
    uint64_t count;
    struct table_entry entries[];
};

struct table {
    uint64_t flags;    /* TABLE_* */
    uint64_t renewals; /* the agent counts them */
    uint64_t slots;    /* the address of a struct table_slots, or 0 */
};
