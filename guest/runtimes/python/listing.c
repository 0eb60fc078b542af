/* An open-addressed hash table, which the agent reads as a plain array. */
#include "runtimes/python/listing.h"

#include "runtimes/system.h"

enum { FIRST_SLOTS = 4 };

#define PUBLISH(field, value) __atomic_store_n(&(field), (uint64_t)(value), __ATOMIC_SEQ_CST)

/* One for the process, like the interpreter's own state. */
static struct table *table;
static uint64_t live;
static uint64_t taken; /* slots that are not free */

bool listing_open(void)
{
    if (!table)
        table = system_map(TABLE_PATH, TABLE_BYTES, true);
    return table;
}

void listing_close(void)
{
    PUBLISH(table->slots, 0);
    table->flags = live = taken = 0;
}

void listing_mark(uint64_t flag)
{
    table->flags |= flag;
}

uint64_t listing_renewals(void)
{
    return __atomic_load_n(&table->renewals, __ATOMIC_SEQ_CST);
}

/* The key's entry, or the free one that ends its chain. */
static struct table_entry *find(struct table_slots *slots, uint64_t key)
{
    for (uint64_t i = (key * UINT64_C(0x9e3779b97f4a7c15)) >> 32;; i++) {
        struct table_entry *entry = &slots->entries[i & (slots->count - 1)];

        if (entry->key == key || entry->key == TABLE_KEY_FREE)
            return entry;
    }
}

static void fill(struct table_entry *entry, uint64_t key, uint64_t keeper,
                 const struct table_range *ranges)
{
    entry->keeper = keeper;
    for (int i = 0; i < TABLE_RANGES; i++)
        entry->ranges[i] = ranges[i];
    PUBLISH(entry->key, key);
}

static bool make_room(void)
{
    struct table_slots *old = (struct table_slots *)table->slots;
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
            fill(find(slots, entry->key), entry->key, entry->keeper, entry->ranges);
    }
    PUBLISH(table->slots, slots);
    taken = live;
    PyMem_Free(old);
    return true;
}

static void renew(const struct table_range *ranges)
{
    for (const struct table_range *range = ranges; range < ranges + TABLE_RANGES && range->address;
         range++) {
        if (range->size == 0)
            *(uint64_t *)range->address = range->word;
        else if (!system_random((void *)range->address, range->size))
            listing_mark(TABLE_REFUSED);
    }
}

void listing_put(const void *key, PyObject *keeper, const struct table_range ranges[TABLE_RANGES],
                 uint64_t since)
{
    listing_drop(key);
    if (!make_room()) {
        listing_mark(TABLE_REFUSED);
        Py_DecRef(keeper);
        return;
    }
    fill(find((struct table_slots *)table->slots, (uint64_t)key), (uint64_t)key, (uint64_t)keeper,
         ranges);
    live++;
    taken++;
    if (listing_renewals() != since)
        renew(ranges);
}

bool listing_drop(const void *key)
{
    struct table_slots *slots = (struct table_slots *)table->slots;
    struct table_entry *entry = slots ? find(slots, (uint64_t)key) : NULL;

    if (!entry || entry->key == TABLE_KEY_FREE)
        return false;
    PUBLISH(entry->key, TABLE_KEY_REMOVED);
    live--;
    Py_DecRef((PyObject *)entry->keeper);
    return true;
}
