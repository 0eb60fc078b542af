#include "artifacts/gc.h"

#include "artifacts/boot_cache.h"
#include "artifacts/folder_copies.h"
#include "artifacts/snapshots.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/tenant.h"
#include "history/history.h"
#include "store/collect.h"
#include "store/downloads.h"
#include "store/layered.h"

#include <fcntl.h>
#include <sys/statvfs.h>

enum { POLL_MS = 1000 };

static void spare_file(GHashTable *unused, const char *digest)
{
    if (digest)
        g_hash_table_remove(unused, digest);
}

static void spare_versions(GHashTable *unused, const json_t *versions)
{
    for (size_t i = 0; i < json_array_size(versions); i++)
        spare_file(unused, json_get_text(json_array_get(versions, i), "digest"));
}

static void spare_recent(GHashTable *unused, const json_t *versions)
{
    for (size_t i = 0; i < json_array_size(versions); i++)
        if (folder_copies_is_recent(json_array_get(versions, i)))
            spare_file(unused, json_get_text(json_array_get(versions, i), "digest"));
}

/*
 * Adds the files in `dir` to `unnamed`, and takes out those that a row of `table` names. A kernel's
 * row also names an image, so the images come first.
 */
static void list_unnamed(struct artifacts *artifacts, int dir, enum catalog_table table,
                         GHashTable *unnamed)
{
    struct error ignored;
    AUTO_JSON *rows = catalog_list_own(artifacts->catalog, table, &ignored);
    g_autoptr(GPtrArray) names = rows ? dir_list(dir, &ignored) : NULL;
    const json_t *row;
    const char *source;
    const json_t *layer;
    size_t i;

    for (i = 0; names && i < names->len; i++)
        g_hash_table_insert(unnamed, g_strdup(names->pdata[i]), GINT_TO_POINTER(dir));
    json_array_foreach (rows, i, row) {
        spare_file(unnamed, json_get_text(row, "digest"));
        spare_file(unnamed, json_get_text(row, "modules_digest"));
        json_object_foreach (json_object_get(row, "layers"), source, layer)
            spare_file(unnamed, json_string_value(layer));
    }
    if (!rows)
        g_hash_table_remove_all(unnamed);
}

/* Adds to `layers` the layer files of each image in the home. A damaged image keeps none. */
static int list_layer_files(const struct home *home, GHashTable *layers, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(home->images, err);

    for (guint i = 0; names && i < names->len; i++) {
        AUTO(closep) int fd = file_open(home->images, names->pdata[i], err);
        AUTO(layered_table_clear) struct layered_table table = { 0 };

        if ((fd < 0 || layered_table_read(fd, &table, err) < 0) && err->errnum)
            return -1;
        for (guint j = 0; j < layered_table_count(&table); j++)
            g_hash_table_add(layers, g_strdup(layered_table_layer(&table, j)));
    }
    return names ? 0 : -1;
}

/*
 * Removes the files in `unused` that are no layer of an image in the home, and takes them out of
 * `unused`. Returns whether there were any. An image may stay for a pin, so its layers go only
 * after it has gone.
 */
static bool remove_files(const struct home *home, struct pin_watch *watch, GHashTable *unused)
{
    g_autoptr(GHashTable) layers = digest_set_new();
    guint before = g_hash_table_size(unused);
    struct error err;
    GHashTableIter each;
    void *digest;
    void *dir;

    if (before > 0 && list_layer_files(home, layers, &err) < 0) {
        log_warn("%s", err.message);
        return false;
    }
    for (g_hash_table_iter_init(&each, unused); g_hash_table_iter_next(&each, &digest, &dir);) {
        if (g_hash_table_contains(layers, digest))
            continue;
        if (pin_watch_remove(watch, GPOINTER_TO_INT(dir), digest, &err) < 0)
            log_warn("%s", err.message);
        g_hash_table_iter_remove(&each);
    }
    return g_hash_table_size(unused) < before;
}

/* Removes the files of kernels and images that nothing uses. `kept` is a set to keep, or NULL. */
static void sweep_files(struct artifacts *artifacts, struct pin_watch *watch, GHashTable *kept)
{
    g_autoptr(GHashTable) unused = digest_set_new(); /* with each file's folder */
    struct error err;
    GHashTableIter each;
    void *digest;

    list_unnamed(artifacts, artifacts->home->images, CATALOG_IMAGES, unused);
    list_unnamed(artifacts, artifacts->home->kernels, CATALOG_KERNELS, unused);
    if (g_hash_table_size(unused) == 0)
        return;

    g_autoptr(GArray) uses = artifacts_list_uses(artifacts);
    AUTO_JSON *snapshots = catalog_list_own(artifacts->catalog, CATALOG_SNAPSHOTS, &err);
    AUTO_JSON *volumes = catalog_list_own(artifacts->catalog, CATALOG_VOLUMES, &err);
    if (!snapshots || !volumes)
        return;
    spare_versions(unused, volumes);
    for (size_t i = 0; i < json_array_size(volumes); i++)
        spare_recent(unused, json_object_get(json_array_get(volumes, i), "recent"));
    for (guint i = 0; i < uses->len; i++) {
        const struct artifact_use *use = &g_array_index(uses, struct artifact_use, i);
        spare_file(unused, use->spec.image_digest);
        spare_file(unused, use->spec.kernel_digest);
        spare_file(unused, use->spec.modules_digest);
        spare_versions(unused, use->spec.mounts);
    }
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *summary = json_object_get(json_array_get(snapshots, i), "summary");
        spare_file(unused, json_get_text(summary, "image_digest"));
        spare_file(unused, json_get_text(summary, "kernel_digest"));
        spare_file(unused, json_get_text(summary, "modules_digest"));
        spare_versions(unused, json_object_get(summary, "mounts"));
    }
    for (g_hash_table_iter_init(&each, unused);
         kept && g_hash_table_iter_next(&each, &digest, NULL);)
        if (g_hash_table_contains(kept, digest))
            g_hash_table_iter_remove(&each);
    if (remove_files(artifacts->home, watch, unused))
        remove_files(artifacts->home, watch, unused);
}

void gc_sweep_files(struct artifacts *artifacts)
{
    AUTO(pin_watch_endp) struct pin_watch *watch = pin_watch_begin(artifacts->store->pins);

    if (artifacts->store->remote)
        artifacts->store->has_garbage = true; /* only a collection knows what the cache keeps */
    else
        sweep_files(artifacts, watch, NULL);
}

/*
 * A tenant's image is in use only by that tenant's things. Any other has the name from an archive,
 * and keeps the files by their digest.
 */
static bool can_keep(const char *name, const char *users_tenant)
{
    return tenant_owns(NULL, name) || tenant_owns(users_tenant, name);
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

        if (!use->failed && can_keep(name, use->tenant) &&
            strcmp(is_image ? use->spec.image : use->spec.kernel, name) == 0)
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by sandbox %s", member, name,
                             use->sandbox);
    }
    /* A stage boots on any kernel. */
    json_array_foreach (snapshots, i, snapshot) {
        const char *user = json_get_text(snapshot, "name");
        g_autofree char *tenant = tenant_of(user);

        if (g_strcmp0(json_get_text(snapshot, member), name) == 0 && !snapshots_is_cached(user) &&
            can_keep(name, tenant) && (is_image || json_get_flag(snapshot, "memory")))
            return error_set(err, ERROR_CONFLICT, "%s '%s' is in use by snapshot '%s'", member,
                             name, user);
    }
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

/* Keeps the manifests that the rows of `table` name. */
static int keep_owned(struct artifacts *artifacts, struct collection *collection,
                      enum catalog_table table, const char *noun, const char *key, bool but_cached,
                      struct error *err)
{
    AUTO_JSON *rows = catalog_list_manifests(artifacts->catalog, table, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const char *id = json_get_text(row, "manifest");
        g_autofree char *owner = g_strdup_printf("%s '%s'", noun, json_get_text(row, key));

        if (id && !(but_cached && snapshots_is_cached(json_get_text(row, key))))
            collection_keep(collection, id, owner);
    }
    return rows ? 0 : -1;
}

static int keep_boot_snapshots(struct artifacts *artifacts, struct collection *collection,
                               bool shrink, struct error *err)
{
    AUTO_JSON *rows = boot_cache_trim(artifacts, shrink, collection->dry_run, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        bool useful =
            faccessat(artifacts->home->images, json_get_text(row, "image_digest"), F_OK, 0) == 0 &&
            faccessat(artifacts->home->kernels, json_get_text(row, "kernel_digest"), F_OK, 0) == 0;

        /* A damaged boot snapshot keeps its row, so that the next start can say why it boots. */
        if (useful)
            collection_keep(collection, json_get_text(row, "manifest"), NULL);
        else if (!collection->dry_run)
            boot_cache_drop(artifacts, row);
    }
    return rows ? 0 : -1;
}

/*
 * Keeps the cluster's manifests that this node caches. Returns the digests of the images and
 * kernels to keep.
 */
static GHashTable *keep_cached(struct collection *collection, bool drop_cache)
{
    struct store_remote *remote = collection->store->remote;
    g_autoptr(GHashTable) manifests = digest_set_new();
    GHashTable *files = digest_set_new();
    GHashTableIter each;
    void *id;

    if (remote && !drop_cache)
        remote->choose_cached(remote, manifests, files);
    g_hash_table_iter_init(&each, manifests);
    while (g_hash_table_iter_next(&each, &id, NULL))
        collection_keep(collection, id, NULL);
    return files;
}

/* Keeps what a paused sandbox needs even if a failed resume has left its row wrong. */
static void keep_paused(struct artifacts *artifacts, struct collection *collection)
{
    g_autoptr(GArray) uses = artifacts_list_uses(artifacts);

    for (guint i = 0; i < uses->len; i++) {
        const struct artifact_use *use = &g_array_index(uses, struct artifact_use, i);

        if (use->manifest.hex[0])
            collection_keep(collection, use->manifest.hex, NULL);
    }
}

/* `cache` drops this node's copies of the cluster's data. The caller holds `collecting`. */
static int sweep(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
                 struct error *err)
{
    AUTO(collection_clear)
    struct collection collection = collection_begin(artifacts->store, dry_run);
    g_autoptr(GHashTable) files = keep_cached(&collection, cache);

    collection.cancelled = &artifacts->collector.closing;
    /* Whoever holds this lock sweeps the files afterwards. */
    if (!dry_run && g_mutex_trylock(&artifacts->files_lock)) {
        sweep_files(artifacts, collection.watch, files);
        g_mutex_unlock(&artifacts->files_lock);
    }
    keep_paused(artifacts, &collection);
    if (keep_boot_snapshots(artifacts, &collection, cache, err) < 0 ||
        keep_owned(artifacts, &collection, CATALOG_SNAPSHOTS, "snapshot", "name", cache && dry_run,
                   err) < 0 ||
        keep_owned(artifacts, &collection, CATALOG_SANDBOXES, "the paused sandbox", "id", false,
                   err) < 0 ||
        collection_sweep(&collection, err) < 0)
        return -1;
    *bytes += collection.freed_bytes;
    return 0;
}

static int collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
                   struct error *err)
{
    struct store *store = artifacts->store;

    LOCKED(&artifacts->collecting);
    if (dry_run)
        return sweep(artifacts, true, cache, bytes, err);
    store->is_collecting = true;
    store->has_garbage = false;

    int result = sweep(artifacts, false, cache, bytes, err);
    store->is_collecting = false;
    return result;
}

int gc_collect(struct artifacts *artifacts, bool dry_run, bool cache, uint64_t *bytes,
               struct error *err)
{
    if (cache && !dry_run) {
        snapshots_drop_cached(artifacts, NULL, 0);
        folder_copies_trim(artifacts, 0);
    }
    *bytes += cache ? downloads_trim(artifacts->store, 0, dry_run) : 0;
    return collect(artifacts, dry_run, cache, bytes, err);
}

static void collect_and_log(struct artifacts *artifacts, bool cache)
{
    uint64_t bytes = 0;
    struct error err;

    if (gc_collect(artifacts, false, cache, &bytes, &err) < 0 && err.kind != ERROR_CANCELLED)
        log_warn("%s", err.message);
}

/* Cached build steps stay, because dropping them takes a lock that the caller may hold. */
static void make_room(void *artifacts, bool drop_copies)
{
    uint64_t bytes = 0;
    struct error err;

    if (collect(artifacts, false, drop_copies, &bytes, &err) < 0 && err.kind != ERROR_CANCELLED)
        log_warn("%s", err.message);
}

/* Waits until a collection is due. Returns false if the daemon is ending. */
static bool await_work(struct artifacts *artifacts, bool *drop_caches)
{
    struct collector *collector = &artifacts->collector;

    LOCKED(&collector->lock);
    while (!collector->closing && !collector->wanted)
        if (!g_cond_wait_until(&collector->changed, &collector->lock,
                               g_get_monotonic_time() + POLL_MS * G_TIME_SPAN_MILLISECOND))
            collector->wanted |= artifacts->store->has_garbage;
    *drop_caches = collector->drop_caches;
    collector->wanted = collector->drop_caches = false;
    return !collector->closing;
}

static void *run_collector(void *artifacts)
{
    for (bool drop_caches; await_work(artifacts, &drop_caches);)
        collect_and_log(artifacts, drop_caches);
    return NULL;
}

static void wake(struct collector *collector, bool drop_caches)
{
    LOCKED(&collector->lock);
    collector->wanted = true;
    collector->drop_caches |= drop_caches;
    g_cond_signal(&collector->changed);
}

void gc_collect_soon(struct artifacts *artifacts)
{
    wake(&artifacts->collector, false);
}

void gc_reclaim(struct artifacts *artifacts)
{
    wake(&artifacts->collector, true);
}

void gc_start(struct artifacts *artifacts)
{
    artifacts->store->make_room_data = artifacts;
    artifacts->store->make_room = make_room;
    artifacts->collector.thread = g_thread_new("collector", run_collector, artifacts);
}

void gc_stop(struct artifacts *artifacts)
{
    artifacts->collector.closing = true;
    wake(&artifacts->collector, false);
    g_clear_pointer(&artifacts->collector.thread, g_thread_join);
}

json_t *gc_describe(struct artifacts *artifacts)
{
    const struct home *home = artifacts->home;
    const struct {
        const char *name;
        int dir;
    } folders[] = {
        { "kernels_bytes", home->kernels },       { "images_bytes", home->images },
        { "snapshot_memory_bytes", home->packs }, { "snapshot_disk_bytes", home->layers },
        { "sandboxes_bytes", home->sandboxes },   { "downloads_bytes", home->downloads },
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

    uint64_t history_bytes = history_disk_bytes(home->dir);
    json_object_set_new(report, "history_bytes", json_integer((json_int_t)history_bytes));
    total += history_bytes;
    fstatvfs(home->packs, &disk);

    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    json_object_update_new(
        report, json_pack("{s:I, s:I, s:I, s:I}", "total_bytes", (json_int_t)total, "free_bytes",
                          (json_int_t)free_bytes, "max_size_bytes",
                          (json_int_t)artifacts->config->store_max_bytes, "min_free_bytes",
                          (json_int_t)artifacts->config->store_min_free_bytes));
    return report;
}
