/* The list is an open-addressed hash table, which the agent reads as a plain array. */
#include "guest/runtimes/python/listing.h"

#include <asm/unistd.h>

enum { FIRST_SLOTS = 4 };

#define PUBLISH(field, value) __atomic_store_n(&(field), (uint64_t)(value), __ATOMIC_SEQ_CST)

struct table table;
static uint64_t live;
static uint64_t taken; /* slots that are not free */

void listing_close(void)
{
    PUBLISH(table.slots, 0);
    live = taken = 0;
    for (int i = 0; i < LIBRARY_COUNT; i++)
        table.marks[i] = 0;
}

void listing_mark(enum library library, uint8_t mark)
{
    __atomic_fetch_or(&table.marks[library], mark, __ATOMIC_SEQ_CST);
}

uint64_t listing_generation(void)
{
    return __atomic_load_n(&table.generation, __ATOMIC_SEQ_CST);
}

/* Returns the key's entry, or else the free entry that ends the key's chain. */
static struct table_entry *find(struct table_slots *slots, uint64_t key)
{
    for (uint64_t i = (key * UINT64_C(0x9e3779b97f4a7c15)) >> 32;; i++) {
        struct table_entry *entry = &slots->entries[i & (slots->count - 1)];

        if (entry->key == key || entry->key == TABLE_KEY_FREE)
            return entry;
    }
}

static void fill(struct table_slots *slots, uint64_t key, uint64_t weak_reference, uint64_t library,
                 const struct table_range *ranges)
{
    struct table_entry *entry = find(slots, key);

    entry->library = library;
    entry->weak_reference = weak_reference;
    for (int i = 0; i < TABLE_RANGES; i++)
        entry->ranges[i] = ranges[i];
    PUBLISH(entry->key, key);
}

static bool make_room(void)
{
    struct table_slots *old = (struct table_slots *)table.slots;
    uint64_t count = FIRST_SLOTS;

    if (old && 4 * (taken + 1) <= 3 * old->count)
        return true;
    while (count < 2 * (live + 1))
        count *= 2;

    struct table_slots *slots =
        count > TABLE_MAX_SLOTS
            ? NULL
            : PyMem_Calloc(1, sizeof(*slots) + count * sizeof(slots->entries[0]));
    if (!slots)
        return false;
    slots->count = count;
    for (uint64_t i = 0; old && i < old->count; i++) {
        const struct table_entry *entry = &old->entries[i];

        if (entry->key > TABLE_KEY_REMOVED)
            fill(slots, entry->key, entry->weak_reference, entry->library, entry->ranges);
    }
    PUBLISH(table.slots, slots);
    taken = live;
    PyMem_Free(old);
    return true;
}

static bool fill_randomly(uint64_t address, uint64_t size)
{
    while (size > 0) {
        long count = __NR_getrandom;

        __asm__ volatile("syscall"
                         : "+a"(count)
                         : "D"(address), "S"(size), "d"(0)
                         : "rcx", "r11", "memory");
        if (count < 0 && count != -EINTR)
            return false;
        if (count > 0) {
            address += (uint64_t)count;
            size -= (uint64_t)count;
        }
    }
    return true;
}

static bool renew(const struct table_range *ranges)
{
    for (const struct table_range *range = ranges; range < ranges + TABLE_RANGES && range->address;
         range++) {
        if (range->value != TABLE_RANDOM)
            for (uint64_t i = 0; i < range->size; i++)
                ((uint8_t *)range->address)[i] = (uint8_t)(range->value >> 8 * i);
        else if (!fill_randomly(range->address, range->size))
            return false;
    }
    return true;
}

void listing_put(enum library library, const void *key, PyObject *weak_reference,
                 const struct table_range ranges[TABLE_RANGES], uint64_t since)
{
    listing_drop(key);
    if (!make_room()) {
        listing_mark(library, MARK_FAILED);
        Py_DecRef(weak_reference);
        return;
    }
    fill((struct table_slots *)table.slots, (uint64_t)key, (uint64_t)weak_reference, library,
         ranges);
    live++;
    taken++;
    if (listing_generation() != since && !renew(ranges))
        listing_mark(library, MARK_FAILED);
}

bool listing_drop(const void *key)
{
    struct table_slots *slots = (struct table_slots *)table.slots;
    struct table_entry *entry = slots ? find(slots, (uint64_t)key) : NULL;

    if (!entry || entry->key == TABLE_KEY_FREE)
        return false;
    PUBLISH(entry->key, TABLE_KEY_REMOVED);
    live--;
    Py_DecRef((PyObject *)entry->weak_reference);
    return true;
}
