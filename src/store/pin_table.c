#include "store/pin_table.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/lock.h"

#include <fcntl.h>

struct pin {
    struct digest digest;
    int count;
    bool in_the_way; /* a collection has spared the digest */
};

struct pin_table {
    atomic_bool *due;
    GMutex lock; /* guards the table, and all of its sets and watches */
    GHashTable *pins;
    GPtrArray *watches;
};

struct pin_set {
    struct pin_table *table;
    GHashTable *pins; /* a set of the table's struct pin */
};

struct pin_watch {
    struct pin_table *table;
    GHashTable *spared;
    GHashTable *condemned;
};

struct pin_table *pin_table_new(atomic_bool *due)
{
    struct pin_table *table = g_new0(struct pin_table, 1);

    table->due = due;
    g_mutex_init(&table->lock);
    table->pins = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    table->watches = g_ptr_array_new();
    return table;
}

void pin_table_free(struct pin_table *table)
{
    g_hash_table_unref(table->pins);
    g_ptr_array_unref(table->watches);
    g_mutex_clear(&table->lock);
    g_free(table);
}

struct pin_set *pin_set_new(struct pin_table *table)
{
    struct pin_set *set = g_new0(struct pin_set, 1);

    *set = (struct pin_set){ .table = table, .pins = g_hash_table_new(NULL, NULL) };
    return set;
}

void pin_set_release(struct pin_set *set)
{
    struct pin_table *table = set->table;
    GHashTableIter each;
    void *member;

    LOCKED(&table->lock);
    for (g_hash_table_iter_init(&each, set->pins); g_hash_table_iter_next(&each, &member, NULL);) {
        struct pin *pin = member;

        if (--pin->count > 0)
            continue;
        if (pin->in_the_way)
            *table->due = true;
        g_hash_table_remove(table->pins, pin->digest.hex);
    }
    g_hash_table_unref(set->pins);
    g_free(set);
}

bool pin_set_add(struct pin_set *set, const char *digest)
{
    struct pin_table *table = set->table;
    bool condemned = false;

    LOCKED(&table->lock);
    struct pin *pin = g_hash_table_lookup(table->pins, digest);
    if (!pin) {
        pin = g_new0(struct pin, 1);
        g_strlcpy(pin->digest.hex, digest, sizeof(pin->digest.hex));
        g_hash_table_insert(table->pins, pin->digest.hex, pin);
    }
    pin->count += g_hash_table_add(set->pins, pin);
    for (guint i = 0; i < table->watches->len; i++) {
        const struct pin_watch *watch = table->watches->pdata[i];

        g_hash_table_add(watch->spared, g_strdup(digest));
        condemned |= g_hash_table_contains(watch->condemned, digest);
    }
    return !condemned;
}

struct pin_watch *pin_watch_begin(struct pin_table *table)
{
    struct pin_watch *watch = g_new0(struct pin_watch, 1);
    GHashTableIter each;
    void *digest;

    watch->table = table;
    watch->spared = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    watch->condemned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    LOCKED(&table->lock);
    for (g_hash_table_iter_init(&each, table->pins); g_hash_table_iter_next(&each, &digest, NULL);)
        g_hash_table_add(watch->spared, g_strdup(digest));
    g_ptr_array_add(table->watches, watch);
    return watch;
}

void pin_watch_end(struct pin_watch *watch)
{
    g_mutex_lock(&watch->table->lock);
    g_ptr_array_remove(watch->table->watches, watch);
    g_mutex_unlock(&watch->table->lock);
    g_hash_table_unref(watch->spared);
    g_hash_table_unref(watch->condemned);
    g_free(watch);
}

/* The caller holds the lock. */
static bool spares(const struct pin_watch *watch, const char *digest)
{
    if (!g_hash_table_contains(watch->spared, digest))
        return false;

    struct pin *pin = g_hash_table_lookup(watch->table->pins, digest);
    if (pin)
        pin->in_the_way = true;
    else
        *watch->table->due = true;
    return true;
}

bool pin_watch_spares(struct pin_watch *watch, const char *digest)
{
    LOCKED(&watch->table->lock);
    return spares(watch, digest);
}

int pin_watch_remove(struct pin_watch *watch, int dir, const char *digest, struct error *err)
{
    /* The kernel frees a file's blocks at its last close, which thus comes after the lock. */
    G_GNUC_UNUSED AUTO(closep) int file = openat(dir, digest, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    LOCKED(&watch->table->lock);
    if (spares(watch, digest))
        return 0;
    return dir_remove(dir, digest, err) < 0 ? -1 : 1;
}

bool pin_watch_condemn(struct pin_watch *watch, const char *digest)
{
    LOCKED(&watch->table->lock);
    if (spares(watch, digest))
        return false;
    g_hash_table_add(watch->condemned, g_strdup(digest));
    return true;
}

void pin_watch_settle(struct pin_watch *watch)
{
    LOCKED(&watch->table->lock);
    g_hash_table_remove_all(watch->condemned);
}
