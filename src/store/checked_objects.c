#include "store/checked_objects.h"

#include "base/lock.h"
#include "base/wait.h"

struct checked_pack {
    struct file_identity identity;
    GHashTable *entries; /* from an offset to mark_of the entry there */
    int64_t since_ms;
    bool trimming;
};

struct checked_objects {
    int64_t max_age_ms;
    GMutex lock;
    GHashTable *packs; /* by name */
};

static void checked_pack_free(void *data)
{
    struct checked_pack *pack = data;

    g_hash_table_unref(pack->entries);
    g_free(pack);
}

struct checked_objects *checked_objects_new(int64_t max_age_ms)
{
    struct checked_objects *checked = g_new0(struct checked_objects, 1);

    checked->max_age_ms = max_age_ms;
    g_mutex_init(&checked->lock);
    checked->packs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, checked_pack_free);
    return checked;
}

void checked_objects_free(struct checked_objects *checked)
{
    g_hash_table_unref(checked->packs);
    g_mutex_clear(&checked->lock);
    g_free(checked);
}

/* Notices a damaged pack index that gives one object's place for another. Never NULL. */
static void *mark_of(const struct pack_entry *entry)
{
    return GUINT_TO_POINTER((g_str_hash(entry->digest.hex) + entry->length + entry->size) << 1 | 1);
}

static struct checked_pack *find(struct checked_objects *checked, const char *name,
                                 const struct file_identity *identity)
{
    struct checked_pack *pack = g_hash_table_lookup(checked->packs, name);

    if (!pack || pack->identity.inode != identity->inode ||
        clock_monotonic_ms() - pack->since_ms >= checked->max_age_ms)
        return NULL;
    return pack->trimming || file_identity_matches(&pack->identity, identity) ? pack : NULL;
}

void checked_objects_add(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry)
{
    LOCKED(&checked->lock);
    struct checked_pack *known = find(checked, pack, identity);

    if (!known) {
        const struct checked_pack *other = g_hash_table_lookup(checked->packs, pack);

        /* A read that a trim has overtaken must not displace what is known of the trimmed pack. */
        if (other && other->identity.changed_ns > identity->changed_ns)
            return;
        known = g_new(struct checked_pack, 1);
        *known = (struct checked_pack){ .identity = *identity,
                                        .since_ms = clock_monotonic_ms(),
                                        .entries = g_hash_table_new(NULL, NULL) };
        g_hash_table_insert(checked->packs, g_strdup(pack), known);
    }
    g_hash_table_insert(known->entries, GUINT_TO_POINTER(entry->offset), mark_of(entry));
}

bool checked_objects_has(struct checked_objects *checked, const char *pack,
                         const struct file_identity *identity, const struct pack_entry *entry)
{
    LOCKED(&checked->lock);
    const struct checked_pack *known = find(checked, pack, identity);

    return known &&
           g_hash_table_lookup(known->entries, GUINT_TO_POINTER(entry->offset)) == mark_of(entry);
}

void checked_objects_begin_trim(struct checked_objects *checked, const char *pack,
                                const struct file_identity *identity)
{
    LOCKED(&checked->lock);
    struct checked_pack *known = find(checked, pack, identity);

    if (known)
        known->trimming = true;
}

void checked_objects_end_trim(struct checked_objects *checked, const char *pack,
                              const struct file_identity *identity)
{
    LOCKED(&checked->lock);
    struct checked_pack *known = g_hash_table_lookup(checked->packs, pack);

    if (known && known->trimming) {
        known->trimming = false;
        known->identity = *identity;
    }
}

void checked_objects_forget(struct checked_objects *checked, const char *pack)
{
    LOCKED(&checked->lock);
    g_hash_table_remove(checked->packs, pack);
}
