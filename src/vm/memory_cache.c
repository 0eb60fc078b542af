#include "vm/memory_cache.h"

#include "base/lock.h"
#include "base/text.h"
#include "vm/snapshot_io.h"

#define MAX_WASTE_BYTES (256 * MIB)

enum { IDLE_MS = 10 * 60 * 1000 };

struct entry {
    struct digest id;
    GMutex loading; /* guards the next two fields */
    struct manifest *manifest;
    struct capture *capture;
    int users; /* the cache's lock guards this field and the next two */
    int64_t used_ms;
    bool forgotten;
};

struct memory_cache {
    struct store *store;
    GMutex lock;
    GQueue entries; /* the most recently used first */
};

static void entry_free(void *data)
{
    struct entry *entry = data;

    g_clear_pointer(&entry->capture, capture_unref);
    g_clear_pointer(&entry->manifest, manifest_free);
    g_mutex_clear(&entry->loading);
    g_free(entry);
}

struct memory_cache *memory_cache_new(struct store *store)
{
    struct memory_cache *cache = g_new0(struct memory_cache, 1);

    cache->store = store;
    g_mutex_init(&cache->lock);
    return cache;
}

void memory_cache_free(struct memory_cache *cache)
{
    g_queue_clear_full(&cache->entries, entry_free);
    g_mutex_clear(&cache->lock);
    g_free(cache);
}

static struct entry *find(const struct memory_cache *cache, const char *id)
{
    for (GList *item = cache->entries.head; item; item = item->next) {
        struct entry *entry = item->data;
        if (!entry->forgotten && strcmp(entry->id.hex, id) == 0)
            return entry;
    }
    return NULL;
}

static struct entry *acquire(struct memory_cache *cache, const char *id)
{
    LOCKED(&cache->lock);
    struct entry *entry = find(cache, id);

    if (!entry) {
        entry = g_new0(struct entry, 1);
        g_strlcpy(entry->id.hex, id, sizeof(entry->id.hex));
        g_mutex_init(&entry->loading);
    }
    g_queue_remove(&cache->entries, entry);
    g_queue_push_head(&cache->entries, entry);
    entry->users++;
    entry->used_ms = clock_monotonic_ms();
    return entry;
}

static struct capture *load(struct store *store, struct entry *entry, const char *purpose,
                            struct error *err)
{
    LOCKED(&entry->loading);

    if (entry->capture && entry->capture->state == CAPTURE_FAILED)
        g_clear_pointer(&entry->capture, capture_unref);
    if (!entry->capture)
        g_clear_pointer(&entry->manifest, manifest_free); /* a load needs manifest_get's pin */
    if (!entry->manifest || strcmp(entry->manifest->purpose, purpose) != 0) {
        struct manifest *manifest = manifest_get(store, entry->id.hex, purpose, err);
        if (!manifest)
            return NULL;
        g_clear_pointer(&entry->manifest, manifest_free);
        entry->manifest = manifest;
    }
    if (!entry->capture) {
        entry->capture = snapshot_io_begin_load(store, entry->manifest, entry->id.hex, err);
        if (!entry->capture)
            return NULL;
        entry->capture->manifest_id = entry->id;
    } else if (snapshot_io_check_disk(store, entry->manifest, false, err) < 0) {
        return NULL;
    }
    return capture_ref(entry->capture);
}

struct capture *memory_cache_begin(struct memory_cache *cache, const char *id, const char *purpose,
                                   struct error *err)
{
    struct entry *entry = acquire(cache, id);
    struct capture *capture = load(cache->store, entry, purpose, err);

    LOCKED(&cache->lock);
    entry->users--;
    return capture;
}

struct capture *memory_cache_get(struct memory_cache *cache, const char *id, const char *purpose,
                                 struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = memory_cache_begin(cache, id, purpose, err);

    return !capture || capture_wait(capture, err) < 0 ? NULL : TAKE(capture);
}

void memory_cache_forget(struct memory_cache *cache, const char *id)
{
    g_mutex_lock(&cache->lock);
    struct entry *entry = find(cache, id);
    if (entry)
        entry->forgotten = true;
    g_mutex_unlock(&cache->lock);
    memory_cache_trim(cache);
}

void memory_cache_trim(struct memory_cache *cache)
{
    g_autoptr(GPtrArray) dropped = g_ptr_array_new_with_free_func(entry_free);
    uint64_t total = 0;

    LOCKED(&cache->lock);
    for (GList *item = cache->entries.head, *next; item; item = next) {
        struct entry *entry = item->data;

        next = item->next;
        if (entry->users > 0 || (entry->capture && entry->capture->state == CAPTURE_FILLING))
            continue;

        /*
         * A memory image can grow to its guest's full size, so the budget counts that size. The
         * most recent entry is kept even if it exceeds the budget.
         */
        uint64_t size = entry->capture ? entry->capture->machine.memory_bytes : 0;
        if (!entry->capture || entry->capture->state == CAPTURE_FAILED || entry->forgotten ||
            clock_monotonic_ms() - entry->used_ms > IDLE_MS ||
            memory_image_waste(entry->capture->memory) > MAX_WASTE_BYTES ||
            (total > 0 && total + size > (uint64_t)cache->store->config->memory_cache_bytes)) {
            g_ptr_array_add(dropped, entry);
            g_queue_delete_link(&cache->entries, item);
        } else {
            total += size;
        }
    }
}
