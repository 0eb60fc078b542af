#include "artifacts/gc.h"

#include "artifacts/boot_cache.h"
#include "artifacts/snapshots.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "store/collect.h"
#include "store/downloads.h"

#include <fcntl.h>
#include <sys/statvfs.h>

static void sweep_folder(struct artifacts *artifacts, int dir, enum catalog_table table,
                         GHashTable *in_use)
{
    struct error err;
    AUTO_JSON *rows = catalog_list_own(artifacts->catalog, table, &err);
    g_autoptr(GPtrArray) names = rows ? dir_list(dir, &err) : NULL;
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        g_hash_table_add(in_use, g_strdup(json_get_text(row, "digest")));
    for (i = 0; names && i < names->len; i++)
        if (!g_hash_table_contains(in_use, names->pdata[i]) &&
            dir_remove(dir, names->pdata[i], &err) < 0)
            log_warn("%s", err.message);
}

/* Removes the files of kernels and images that nothing uses. `in_use` has more digests to keep. */
static void sweep_files(struct artifacts *artifacts, GHashTable *in_use)
{
    g_autoptr(GArray) uses = artifacts_list_uses(artifacts);
    struct error err;
    AUTO_JSON *snapshots = catalog_list_own(artifacts->catalog, CATALOG_SNAPSHOTS, &err);

    if (!snapshots)
        return;
    for (guint i = 0; i < uses->len; i++) {
        const struct artifact_use *use = &g_array_index(uses, struct artifact_use, i);
        g_hash_table_add(in_use, g_strdup(use->spec.image_digest));
        g_hash_table_add(in_use, g_strdup(use->spec.kernel_digest));
    }
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *summary = json_object_get(json_array_get(snapshots, i), "summary");
        g_hash_table_add(in_use, g_strdup(json_get_text(summary, "image_digest")));
        g_hash_table_add(in_use, g_strdup(json_get_text(summary, "kernel_digest")));
    }
    sweep_folder(artifacts, artifacts->home->kernels, CATALOG_KERNELS, in_use);
    sweep_folder(artifacts, artifacts->home->images, CATALOG_IMAGES, in_use);
}

void gc_sweep_files(struct artifacts *artifacts)
{
    g_autoptr(GHashTable) in_use = digest_set_new();

    if (artifacts->store->remote)
        artifacts->store->has_garbage = true; /* only a collection knows what the cache keeps */
    else
        sweep_files(artifacts, in_use);
}

static int check_unused(struct artifacts *artifacts, bool is_image, const char *name,
                        struct error *err)
{
    const char *member = is_image ? "image" : "kernel";
    g_autoptr(GArray) uses = artifacts_list_uses(artifacts);
    AUTO_JSON *snapshots = snapshots_list(artifacts, err);
    const json_t *snapshot;
    size_t i;

    for (i = 0; i < uses->len; i++) {
        const struct artifact_use *use = &g_array_index(uses, struct artifact_use, i);

        if (!use->failed && strcmp(is_image ? use->spec.image : use->spec.kernel, name) == 0)
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by sandbox %s", member, name,
                             use->sandbox);
    }
    /* A stage boots on any kernel. */
    json_array_foreach (snapshots, i, snapshot)
        if (g_strcmp0(json_get_text(snapshot, member), name) == 0 &&
            !snapshots_is_cached(json_get_text(snapshot, "name")) &&
            (is_image || json_get_flag(snapshot, "memory")))
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by snapshot '%s'", member,
                             name, json_get_text(snapshot, "name"));
    return snapshots ? 0 : -1;
}

int gc_remove_unused(struct artifacts *artifacts, enum catalog_table table, const char *name,
                     struct error *err)
{
    LOCKED(&artifacts->files_lock);
    AUTO_JSON *row = catalog_get(artifacts->catalog, table, name, err);

    if (!row || check_unused(artifacts, table == CATALOG_IMAGES, name, err) < 0 ||
        catalog_delete(artifacts->catalog, table, name, true, err) < 0)
        return -1;
    if (table == CATALOG_IMAGES)
        snapshots_drop_cached(artifacts, name, 0);
    artifacts_announce_removal(artifacts, table, name);
    gc_sweep_files(artifacts);
    artifacts->store->has_garbage = true; /* the boot snapshots that used it */
    return 0;
}

/*
 * Marks the manifests that the rows of `table` name. A manifest that cannot be read might refer to
 * anything, so it fails the whole collection.
 */
static int keep_owned(struct artifacts *artifacts, struct collection *collection,
                      enum catalog_table table, const char *noun, const char *key, bool but_cached,
                      struct error *err)
{
    AUTO_JSON *rows = catalog_list_own(artifacts->catalog, table, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const char *id = json_get_text(row, "manifest");
        if (but_cached && snapshots_is_cached(json_get_text(row, key)))
            continue;
        if (id && artifacts->store->remote && !collection_has_listing(collection, id))
            continue; /* taken over from another node, and not fetched yet */
        if (id && collection_keep(collection, id, err) < 0)
            return error_wrap(err, "nothing is freed until %s '%s' is mended or removed", noun,
                              json_get_text(row, key));
    }
    return rows ? 0 : -1;
}

static int keep_boot_snapshots(struct artifacts *artifacts, struct collection *collection,
                               bool dry_run, struct error *err)
{
    AUTO_JSON *rows = catalog_list(artifacts->catalog, CATALOG_BOOT_SNAPSHOTS, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        bool useful =
            faccessat(artifacts->home->images, json_get_text(row, "image_digest"), F_OK, 0) == 0 &&
            faccessat(artifacts->home->kernels, json_get_text(row, "kernel_digest"), F_OK, 0) == 0;

        /* A damaged boot snapshot keeps its row, so that the next start can say why it boots. */
        if (useful)
            collection_keep(collection, json_get_text(row, "manifest"), err);
        else if (!dry_run)
            boot_cache_drop(artifacts, row);
    }
    return rows ? 0 : -1;
}

/*
 * Marks the cluster's manifests that this node caches. Returns the digests of the images and
 * kernels to keep.
 */
static GHashTable *keep_cached(struct collection *collection, bool drop_cache)
{
    struct store_remote *remote = collection->store->remote;
    g_autoptr(GHashTable) manifests = digest_set_new();
    GHashTable *files = digest_set_new();
    struct error ignored; /* the cluster has a copy of each manifest */
    GHashTableIter each;
    void *id;

    if (remote && !drop_cache)
        remote->choose_cached(remote, manifests, files);
    g_hash_table_iter_init(&each, manifests);
    while (g_hash_table_iter_next(&each, &id, NULL))
        collection_keep(collection, id, &ignored);
    return files;
}

/* The caller holds the store lock exclusively. */
static int collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
                   struct error *err)
{
    AUTO(collection_clear) struct collection collection = collection_new(artifacts->store);

    g_autoptr(GHashTable) files = keep_cached(&collection, cache);

    if (cache && !dry_run)
        snapshots_drop_cached(artifacts, NULL, 0);
    if (!dry_run && g_mutex_trylock(&artifacts->files_lock)) {
        sweep_files(artifacts, files);
        g_mutex_unlock(&artifacts->files_lock);
    }
    int result = keep_boot_snapshots(artifacts, &collection, dry_run, err);
    if (!dry_run)
        artifacts->store->has_garbage = false;
    if (result < 0 ||
        keep_owned(artifacts, &collection, CATALOG_SNAPSHOTS, "snapshot", "name", cache, err) < 0 ||
        keep_owned(artifacts, &collection, CATALOG_SANDBOXES, "the paused sandbox", "id", false,
                   err) < 0 ||
        collection_sweep(&collection, dry_run, bytes, err) < 0)
        return -1;
    artifacts->store->has_linked_layers = collection.linked;
    *bytes += cache ? downloads_trim(artifacts->store, 0, dry_run) : 0;
    return 0;
}

int gc_collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
               struct error *err)
{
    g_rw_lock_writer_lock(&artifacts->store->users);
    int result = collect(artifacts, dry_run, cache, bytes, err);
    g_rw_lock_writer_unlock(&artifacts->store->users);
    return result;
}

static void collect_if_idle(struct artifacts *artifacts, bool cache)
{
    uint64_t bytes = 0;
    struct error err;

    artifacts->store->has_garbage = true;
    if (!g_rw_lock_writer_trylock(&artifacts->store->users))
        return;
    if (collect(artifacts, false, cache, &bytes, &err) < 0)
        log_warn("%s", err.message);
    g_rw_lock_writer_unlock(&artifacts->store->users);
}

void gc_collect_soon(struct artifacts *artifacts)
{
    collect_if_idle(artifacts, false);
}

void gc_reclaim(struct artifacts *artifacts)
{
    collect_if_idle(artifacts, true);
}

json_t *gc_describe(struct artifacts *artifacts)
{
    const struct home *home = artifacts->home;
    const struct {
        const char *name;
        int dir;
    } folders[] = {
        { "kernels_bytes", home->kernels },         { "images_bytes", home->images },
        { "snapshot_memory_bytes", home->objects }, { "snapshot_disk_bytes", home->layers },
        { "sandboxes_bytes", home->sandboxes },     { "downloads_bytes", home->downloads },
    };
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    json_t *report = json_object();
    struct statvfs disk = { 0 };
    uint64_t total = 0;

    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        uint64_t bytes = store_measure(folders[i].dir, seen);
        json_object_set_new(report, folders[i].name, json_integer((json_int_t)bytes));
        total += bytes;
    }
    fstatvfs(home->objects, &disk);

    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    json_object_update_new(
        report, json_pack("{s:I, s:I, s:I, s:I}", "total_bytes", (json_int_t)total, "free_bytes",
                          (json_int_t)free_bytes, "max_size_bytes",
                          (json_int_t)artifacts->config->store_max_bytes, "min_free_bytes",
                          (json_int_t)artifacts->config->store_min_free_bytes));
    return report;
}
