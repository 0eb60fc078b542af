#include "artifacts/gc.h"

#include "artifacts/boot_cache.h"
#include "artifacts/library.h"
#include "artifacts/snapshots.h"
#include "base/log.h"
#include "store/collect.h"
#include "store/downloads.h"

#include <fcntl.h>
#include <sys/statvfs.h>

/* One that cannot be read might own anything, so then nothing is freed. */
static int keep_owned(struct host *host, struct collection *collection, enum catalog_table table,
                      const char *noun, const char *key, bool but_cached, struct error *err)
{
    AUTO_JSON *rows = catalog_list_own(host->catalog, table, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const char *id = json_get_text(row, "manifest");
        if (but_cached && snapshots_is_cached(json_get_text(row, key)))
            continue;
        if (id && host->store->remote && !collection_has_listing(collection, id))
            continue; /* it was taken over from another node, and has not been fetched */
        if (id && collection_keep(collection, id, err) < 0)
            return error_wrap(err, "nothing is freed until %s '%s' is mended or removed", noun,
                              json_get_text(row, key));
    }
    return rows ? 0 : -1;
}

static int keep_boot_snapshots(struct host *host, struct collection *collection, bool dry_run,
                               struct error *err)
{
    AUTO_JSON *rows = catalog_list(host->catalog, CATALOG_BOOT_SNAPSHOTS, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        bool useful =
            faccessat(host->home->images, json_get_text(row, "image_digest"), F_OK, 0) == 0 &&
            faccessat(host->home->kernels, json_get_text(row, "kernel_digest"), F_OK, 0) == 0;

        /* A damaged one keeps its row, so that the next start can say why it boots. */
        if (useful)
            collection_keep(collection, json_get_text(row, "manifest"), err);
        else if (!dry_run)
            boot_cache_drop(host, row);
    }
    return rows ? 0 : -1;
}

/* Returns the digests of the images and kernels to keep. */
static GHashTable *keep_cached(struct collection *collection, bool drop_cache)
{
    struct store_remote *remote = collection->store->remote;
    g_autoptr(GHashTable) manifests = digest_set_new();
    GHashTable *files = digest_set_new();
    struct error ignored; /* the cluster has it */
    GHashTableIter each;
    void *id;

    if (remote && !drop_cache)
        remote->choose_cached(remote, manifests, files);
    g_hash_table_iter_init(&each, manifests);
    while (g_hash_table_iter_next(&each, &id, NULL))
        collection_keep(collection, id, &ignored);
    return files;
}

/* The caller holds the store for writing. */
static int collect(struct host *host, bool dry_run, bool cache, uint64_t *bytes, struct error *err)
{
    AUTO(collection_clear) struct collection collection = collection_new(host->store);

    g_autoptr(GHashTable) files = keep_cached(&collection, cache);

    if (cache && !dry_run)
        snapshots_drop_cached(host, NULL, 0);
    if (!dry_run && g_mutex_trylock(&host->library_lock)) {
        library_sweep_except(host, files);
        g_mutex_unlock(&host->library_lock);
    }
    int result = keep_boot_snapshots(host, &collection, dry_run, err);
    if (!dry_run)
        host->has_garbage = false;
    if (result < 0 ||
        keep_owned(host, &collection, CATALOG_SNAPSHOTS, "snapshot", "name", cache, err) < 0 ||
        keep_owned(host, &collection, CATALOG_SANDBOXES, "the paused sandbox", "id", false, err) <
            0 ||
        collection_sweep(&collection, dry_run, bytes, err) < 0)
        return -1;
    host->has_pinned_layers = collection.pinned;
    *bytes += cache ? downloads_trim(host->store, 0, dry_run) : 0;
    return 0;
}

int gc_collect(struct host *host, bool dry_run, bool cache, uint64_t *bytes, struct error *err)
{
    g_rw_lock_writer_lock(&host->store->users);
    int result = collect(host, dry_run, cache, bytes, err);
    g_rw_lock_writer_unlock(&host->store->users);
    return result;
}

static void collect_if_idle(struct host *host, bool cache)
{
    uint64_t bytes = 0;
    struct error err;

    host->has_garbage = true;
    if (!g_rw_lock_writer_trylock(&host->store->users))
        return;
    if (collect(host, false, cache, &bytes, &err) < 0)
        log_warn("%s", err.message);
    g_rw_lock_writer_unlock(&host->store->users);
}

void gc_collect_soon(struct host *host)
{
    collect_if_idle(host, false);
}

void space_reclaim(struct host *host)
{
    collect_if_idle(host, true);
}

json_t *gc_describe(struct host *host)
{
    const struct home *home = host->home;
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
    json_object_update_new(report,
                           json_pack("{s:I, s:I, s:I, s:I}", "total_bytes", (json_int_t)total,
                                     "free_bytes", (json_int_t)free_bytes, "max_size_bytes",
                                     (json_int_t)host->config.store_max_bytes, "min_free_bytes",
                                     (json_int_t)host->config.store_min_free_bytes));
    return report;
}
