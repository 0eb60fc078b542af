#include "store/collect.h"

#include "base/file.h"
#include "store/disks.h"
#include "store/manifest.h"

#include <fcntl.h>
#include <sys/stat.h>

struct collection collection_new(struct store *store)
{
    return (struct collection){
        .store = store,
        .manifests = digest_set_new(),
        .objects = digest_set_new(),
        .layers = digest_set_new(),
    };
}

void collection_clear(struct collection *collection)
{
    g_hash_table_unref(collection->manifests);
    g_hash_table_unref(collection->objects);
    g_hash_table_unref(collection->layers);
}

static bool is_in(int dir, const char *name)
{
    return faccessat(dir, name, F_OK, 0) == 0;
}

bool collection_has_listing(const struct collection *collection, const char *id)
{
    return is_in(collection->store->home->manifests, id);
}

int collection_keep(struct collection *collection, const char *id, struct error *err)
{
    AUTO(manifest_freep) struct manifest *manifest = manifest_get(collection->store, id, NULL, err);

    if (!manifest)
        return -1;
    g_hash_table_add(collection->manifests, g_strdup(id));
    manifest_list_layers(manifest, collection->layers);
    /* A node that has not fetched a manifest's index has none of its chunks either. */
    const char *index = digest_text_or_null(&manifest->memory.index);
    if (index && collection->store->remote && !is_in(collection->store->home->objects, index))
        return 0;
    return manifest_list_objects(collection->store, manifest, collection->objects, err);
}

static int keep_linked(struct collection *collection, int parent, struct error *err)
{
    g_autoptr(GPtrArray) folders = dir_list(parent, err);

    for (guint i = 0; folders && i < folders->len; i++) {
        AUTO(closep) int dir = dir_open(parent, folders->pdata[i], err);
        g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, err);
        struct digest digest;

        /* A folder may be removed under us. Any other failure could hide a layer in use. */
        if (!names && err->errnum != ENOENT && err->errnum != ENOTDIR)
            return -1;
        for (guint j = 0; names && j < names->len; j++)
            if (disks_linked(dir, names->pdata[j], &digest) &&
                g_hash_table_add(collection->layers, g_strdup(digest.hex)))
                collection->linked = true;
    }
    return folders ? 0 : -1;
}

static int sweep(int dir, GHashTable *kept, bool dry_run, uint64_t *bytes, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        struct stat status;

        if (g_hash_table_contains(kept, name) ||
            fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (!dry_run && dir_remove(dir, name, err) < 0)
            return -1;
        *bytes += (uint64_t)status.st_blocks * 512;
    }
    return names ? 0 : -1;
}

int collection_sweep(struct collection *collection, bool dry_run, uint64_t *bytes,
                     struct error *err)
{
    const struct home *home = collection->store->home;

    store_recount(collection->store);
    if (keep_linked(collection, home->sandboxes, err) < 0 ||
        keep_linked(collection, home->scratch, err) < 0 ||
        sweep(home->manifests, collection->manifests, dry_run, bytes, err) < 0 ||
        sweep(home->objects, collection->objects, dry_run, bytes, err) < 0)
        return -1;
    return sweep(home->layers, collection->layers, dry_run, bytes, err);
}
