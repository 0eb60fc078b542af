/*
 * What the hook in a Python process tells the agent. While the process is frozen, the agent
 * overwrites each listed range. So a draw costs nothing more, and no thread can race it.
 *
 * The agent copies the hook into the process, and points `tp_init` of PyModule_Type at its entry. A
 * `struct table_locator` lies just before the entry, so the same pointer also leads to the table.
 *
 * A freeze can come between any two instructions: one aligned store publishes each change. A hook
 * and its agent come from one initramfs, so this layout has no version.
 */
#pragma once

#include <stdint.h>

#define TABLE_MAGIC 0x79702074656d6172 /* "ramet py" */
#define TABLE_RANDOM UINT64_MAX

/* Offsets in a PyTypeObject of any CPython that has a GIL and does not trace references. */
enum {
    TYPE_SIZE_OFFSET = 32,
    TYPE_FLAGS_OFFSET = 168,
    TYPE_INIT_OFFSET = 296,
    TYPE_VECTORCALL_OFFSET = 400,
};
enum { TYPE_IMMUTABLE = 1 << 8, TYPE_ON_HEAP = 1 << 9, TYPE_READY = 1 << 12 };

enum {
    TABLE_RANGES = 4,
    TABLE_RANGE_MAX_BYTES = 4096,
    TABLE_MAX_SLOTS = 1 << 16,
    TABLE_CODES = 8,
};

enum library { LIBRARY_RANDOM, LIBRARY_NUMPY, LIBRARY_TORCH, LIBRARY_COUNT };

/* Bits that the hook sets for each library. */
enum {
    MARK_HOOKED = 1,
    MARK_SEEDED = 2, /* the program has given a generator a seed or a state */
    MARK_FAILED = 4, /* a self-test failed, or a generator could not be listed */
    MARK_MISSED = 8, /* the library was loaded before the hook came, or by a subinterpreter */
};

enum { TABLE_KEY_FREE, TABLE_KEY_REMOVED };

struct table_range {
    uint64_t address; /* 0 ends the list */
    uint64_t size;
    uint64_t value; /* a value of up to 8 bytes, or TABLE_RANDOM for random bytes */
};

struct table_entry {
    uint64_t key; /* the generator's address, or TABLE_KEY_* */
    uint64_t weak_reference;
    uint64_t library;
    struct table_range ranges[TABLE_RANGES];
};

struct table_slots {
    uint64_t count;
    struct table_entry entries[];
};

struct table {
    /* The agent sets the first three fields. */
    uint64_t original_init;
    uint64_t late; /* Python was running when the hook came, and has not yet called the hook */
    uint64_t generation; /* changes at each renewal */

    uint64_t slots; /* the address of a struct table_slots, or 0 */
    /* An address in each library whose code holds a whole state in registers while it draws. */
    uint64_t codes[TABLE_CODES];
    uint8_t marks[LIBRARY_COUNT];
};

struct table_locator {
    uint64_t magic;
    int64_t table_offset; /* the table's distance from the entry */
};
