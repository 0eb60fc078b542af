#include "cluster/lru.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/wait.h"
#include "store/manifest.h"

#include <fcntl.h>
#include <sys/stat.h>

struct lru {
    GMutex lock;
    json_t *used_ms; /* by digest */
};

struct item {
    struct digest digest;
    enum stored_kind kind;
    int64_t used_ms;
    uint64_t bytes;
};

struct lru *lru_new(void)
{
    struct lru *lru = g_new0(struct lru, 1);

    lru->used_ms = json_object();
    return lru;
}

void lru_free(struct lru *lru)
{
    json_decref(lru->used_ms);
    g_free(lru);
}

void lru_note(struct lru *lru, const char *digest)
{
    LOCKED(&lru->lock);
    json_object_set_new(lru->used_ms, digest, json_integer(clock_wall_ms()));
}

static int latest_first(const void *a, const void *b)
{
    const struct item *first = a;
    const struct item *second = b;

    return (first->used_ms < second->used_ms) - (first->used_ms > second->used_ms);
}

static int by_digest(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->digest.hex, ((const struct item *)b)->digest.hex);
}

void lru_describe_latest(struct lru *lru, struct node *node)
{
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct item));
    const char *digest;
    json_t *used_ms;

    LOCKED(&lru->lock);
    json_object_foreach (lru->used_ms, digest, used_ms) {
        struct item item = { .used_ms = json_integer_value(used_ms) };

        g_strlcpy(item.digest.hex, digest, NODE_CACHED_DIGITS + 1);
        g_array_append_val(items, item);
    }
    g_array_sort(items, latest_first);
    g_array_set_size(items, MIN(items->len, NODE_MAX_CACHED));
    g_array_sort(items, by_digest);
    node->cached_count = items->len;
    for (guint i = 0; i < items->len; i++)
        g_strlcpy(node->cached[i], g_array_index(items, struct item, i).digest.hex,
                  sizeof(node->cached[i]));
}

static void list_folder(struct lru *lru, int dir, enum stored_kind kind, GArray *items)
{
    struct error ignored;
    g_autoptr(GPtrArray) names = dir_list(dir, &ignored);

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        struct stat status;

        if (!digest_is_valid(name) || fstatat(dir, name, &status, 0) < 0)
            continue;

        AUTO(closep) int inner = S_ISDIR(status.st_mode) ? dir_open(dir, name, &ignored) : -1;
        struct item item = { .kind = kind,
                             .bytes = inner < 0 ? (uint64_t)status.st_blocks * 512
                                                : store_measure(inner, NULL) };
        g_strlcpy(item.digest.hex, name, sizeof(item.digest.hex));

        LOCKED(&lru->lock);
        item.used_ms = MAX(json_get_int(lru->used_ms, name), status.st_mtime * 1000);
        g_array_append_val(items, item);
    }
}

/* The size of a manifest's data. Memory counts as if it shared no chunk, and each layer once. */
static uint64_t bytes_behind(struct store *store, const char *id, GHashTable *counted)
{
    struct error ignored;
    AUTO(manifest_freep) struct manifest *manifest = manifest_get(store, id, NULL, &ignored);
    uint64_t bytes = manifest ? manifest->memory.used_bytes : 0;

    for (size_t i = 0; manifest && i < manifest->layer_count; i++) {
        const char *layer = manifest->layers[i].hex;
        struct stat status;

        if (g_hash_table_add(counted, g_strdup(layer)) &&
            fstatat(store->home->layers, layer, &status, 0) == 0)
            bytes += (uint64_t)status.st_blocks * 512;
    }
    return bytes;
}

void lru_choose(struct lru *lru, struct store *store, uint64_t most_bytes, GHashTable *manifests,
                GHashTable *files)
{
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct item));
    g_autoptr(GHashTable) counted = digest_set_new();
    json_t *kept = json_object();
    uint64_t bytes = 0;

    list_folder(lru, store->home->manifests, STORED_MANIFEST, items);
    list_folder(lru, store->home->images, STORED_IMAGE, items);
    list_folder(lru, store->home->kernels, STORED_KERNEL, items);
    g_array_sort(items, latest_first);
    for (guint i = 0; i < items->len; i++) {
        const struct item *item = &g_array_index(items, struct item, i);
        bool is_manifest = item->kind == STORED_MANIFEST;

        bytes += item->bytes + (is_manifest ? bytes_behind(store, item->digest.hex, counted) : 0);
        if (bytes > most_bytes)
            break;
        g_hash_table_add(is_manifest ? manifests : files, g_strdup(item->digest.hex));
        json_object_set_new(kept, item->digest.hex, json_integer(item->used_ms));
    }

    LOCKED(&lru->lock);
    for (void *at = json_object_iter(lru->used_ms), *next; at; at = next) {
        next = json_object_iter_next(lru->used_ms, at);
        if (!json_object_get(kept, json_object_iter_key(at)))
            json_object_del(lru->used_ms, json_object_iter_key(at));
    }
    json_decref(kept);
}
