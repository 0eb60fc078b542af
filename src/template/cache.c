#include "template/cache.h"

#include "store/downloads.h"
#include "template/tags.h"
#include "vm/snapshot_io.h"

#include <sys/stat.h>

struct digest cache_key(const struct digest *before, json_t *more)
{
    AUTO_JSON *both = json_pack("[s?, o]", before ? before->hex : NULL, more);
    g_autofree char *text = json_encode(both, JSON_COMPACT | JSON_SORT_KEYS);

    return digest_of(text, strlen(text));
}

char *cache_stage_name(const struct digest *key)
{
    return g_strdup_printf(SNAPSHOT_CACHED "step-%.32s", key->hex);
}

bool cache_has_stage(struct artifacts *artifacts, const struct digest *key)
{
    STORE_SCOPE(artifacts->store);
    struct error ignored;
    g_autofree char *name = cache_stage_name(key);
    AUTO(manifest_freep) struct manifest *manifest = tags_manifest(artifacts, name, &ignored);

    return manifest && snapshot_io_check_disk(artifacts->store, manifest, false, &ignored) == 0;
}

int cache_keep_stage(struct build_sandbox *sandbox, const struct digest *key, struct error *err)
{
    STORE_SCOPE(sandbox->supervisor->artifacts->store);
    g_autofree char *name = cache_stage_name(key);
    const struct snapshot_request request = { .name = name, .replace = true, .cached = true };
    uint64_t added = 0;
    AUTO(manifest_freep)
    struct manifest *manifest = build_sandbox_save(sandbox, false, TOLERATE_USUAL, &added, err);
    AUTO_JSON *stage =
        manifest ? snapshots_commit(sandbox->supervisor->artifacts, manifest, &request, added, err)
                 : NULL;

    return stage ? 0 : error_wrap(err, "keep its result");
}

static int newest_first(const void *a, const void *b)
{
    return g_strcmp0(json_get_text(*(json_t *const *)b, "created_at"),
                     json_get_text(*(json_t *const *)a, "created_at"));
}

/*
 * The space of a stage's layers that are not in the set `counted`, to which it adds them. A stage
 * that only another node of the cluster has counts as what it added to that node's store.
 */
static uint64_t stage_bytes(struct store *store, const json_t *stage, GHashTable *counted)
{
    struct error ignored;
    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_get(store, json_get_text(stage, "manifest"), NULL, &ignored);
    uint64_t bytes = 0;
    struct stat status;

    for (size_t i = 0; manifest && i < manifest->layer_count; i++)
        if (g_hash_table_add(counted, g_strdup(manifest->layers[i].hex)) &&
            fstatat(store->home->layers, manifest->layers[i].hex, &status, 0) == 0)
            bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    return bytes ? bytes : (uint64_t)json_get_int(stage, "added_bytes");
}

/* A stage has the layers of all steps before it, so what it added is not what it keeps in use. */
static void trim_stages(struct artifacts *artifacts)
{
    struct error ignored;
    AUTO_JSON *all = snapshots_list(artifacts, &ignored);
    g_autoptr(GPtrArray) stages = g_ptr_array_new();
    g_autoptr(GHashTable) counted = digest_set_new();
    uint64_t total = 0;
    json_t *snapshot;
    size_t i;

    json_array_foreach (all, i, snapshot)
        if (snapshots_is_cached(json_get_text(snapshot, "name")))
            g_ptr_array_add(stages, snapshot);
    g_ptr_array_sort(stages, newest_first);
    for (i = 0; i < stages->len; i++) {
        total += stage_bytes(artifacts->store, stages->pdata[i], counted);
        if (total > (uint64_t)artifacts->config->build_cache_bytes) {
            snapshots_drop_cached(artifacts, NULL, i);
            return;
        }
    }
}

void cache_trim(struct artifacts *artifacts)
{
    trim_stages(artifacts);
    downloads_trim(artifacts->store, (uint64_t)artifacts->config->download_cache_bytes, false);
}
