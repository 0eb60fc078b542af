#include "vm/memory_cache.h"

#include "base/lock.h"
#include "base/text.h"
#include "vm/snapshot_io.h"

#include <sys/stat.h>

#define MAX_WASTE_BYTES (256 * MIB)

enum { IDLE_MS = 10 * 60 * 1000 };

struct entry {
    struct digest id;
    GMutex loading; /* guards the next two fields */
    struct manifest *manifest;
    struct capture *capture;
    int users; /* the cache's lock guards this field and the next three */
    int64_t used_ms;
    bool forgotten;
    GList link; /* in the cache's queue */
};

struct memory_cache {
    struct store *store;
    GMutex lock;
    GQueue entries;    /* the most recently used first */
    GHashTable *by_id; /* the entries that are not forgotten */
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
    cache->by_id = g_hash_table_new(g_str_hash, g_str_equal);
    g_mutex_init(&cache->lock);
    return cache;
}

void memory_cache_free(struct memory_cache *cache)
{
    while (cache->entries.head)
        entry_free(g_queue_pop_head_link(&cache->entries)->data);
    g_hash_table_unref(cache->by_id);
    g_mutex_clear(&cache->lock);
    g_free(cache);
}

static void forget(struct memory_cache *cache, struct entry *entry)
{
    if (!entry->forgotten)
        g_hash_table_remove(cache->by_id, entry->id.hex);
    entry->forgotten = true;
}

static struct entry *acquire(struct memory_cache *cache, const char *id)
{
    LOCKED(&cache->lock);
    struct entry *entry = g_hash_table_lookup(cache->by_id, id);

    if (entry) {
        g_queue_unlink(&cache->entries, &entry->link);
    } else {
        entry = g_new0(struct entry, 1);
        entry->link.data = entry;
        g_strlcpy(entry->id.hex, id, sizeof(entry->id.hex));
        g_mutex_init(&entry->loading);
        g_hash_table_insert(cache->by_id, entry->id.hex, entry);
    }
    g_queue_push_head_link(&cache->entries, &entry->link);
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
    struct entry *entry = g_hash_table_lookup(cache->by_id, id);
    if (entry)
        forget(cache, entry);
    g_mutex_unlock(&cache->lock);
    memory_cache_trim(cache);
}

void memory_cache_forget_boots(struct memory_cache *cache, GHashTable *images)
{
    g_mutex_lock(&cache->lock);
    for (GList *item = cache->entries.head; item; item = item->next) {
        struct entry *entry = item->data;

        if (item->prev && entry->users == 0 && entry->manifest &&
            g_str_has_prefix(entry->manifest->purpose, "boot:") &&
            !g_hash_table_contains(images, entry->manifest->image.hex))
            forget(cache, entry);
    }
    g_mutex_unlock(&cache->lock);
    memory_cache_trim(cache);
}

/* The host memory that a sealed image takes now. It grows as guests touch the holes of a flat one.
 */
static uint64_t occupied_bytes(const struct memory_image *image)
{
    int fds[MEMORY_MAX_SEGMENTS];
    int count = memory_image_segments(image, fds);
    uint64_t bytes = 0;
    struct stat status;

    for (int i = 0; i < count; i++)
        if (fstat(fds[i], &status) == 0)
            bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    return bytes;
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

        bool is_whole = entry->capture && entry->capture->state == CAPTURE_WHOLE;
        uint64_t size = is_whole ? occupied_bytes(entry->capture->memory) : 0;

        /* The most recent entry is kept even if it exceeds the budget. */
        if (!is_whole || entry->forgotten || clock_monotonic_ms() - entry->used_ms > IDLE_MS ||
            size > entry->manifest->memory.used_bytes + MAX_WASTE_BYTES ||
            (total > 0 && total + size > (uint64_t)cache->store->config->memory_cache_bytes)) {
            forget(cache, entry);
            g_queue_unlink(&cache->entries, item);
            g_ptr_array_add(dropped, entry);
        } else {
            total += size;
        }
    }
}
