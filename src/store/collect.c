#include "store/collect.h"

#include "base/file.h"
#include "base/log.h"
#include "store/disks.h"
#include "store/manifest.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Sets of digests that one sweep works out. */
struct sweep {
    struct collection *collection;
    struct store *store;
    GHashTable *live;    /* the manifests that stay */
    GHashTable *counted; /* the manifests that the pack index had at the start */
    GHashTable *dead;    /* those of `counted` that go */
    GHashTable *layers;  /* the layers that stay */
};

static void sweep_clear(struct sweep *sweep)
{
    g_hash_table_unref(sweep->live);
    g_hash_table_unref(sweep->counted);
    g_hash_table_unref(sweep->dead);
    g_hash_table_unref(sweep->layers);
}

struct collection collection_begin(struct store *store, bool dry_run)
{
    return (struct collection){
        .store = store,
        .watch = pin_watch_begin(store->pins),
        .dry_run = dry_run,
        .roots = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
}

void collection_clear(struct collection *collection)
{
    pin_watch_end(collection->watch);
    g_hash_table_unref(collection->roots);
}

void collection_keep(struct collection *collection, const char *id, const char *owner)
{
    if (owner || !g_hash_table_contains(collection->roots, id))
        g_hash_table_insert(collection->roots, g_strdup(id), g_strdup(owner));
}

static int check_wanted(const struct collection *collection, struct error *err)
{
    return collection->cancelled && *collection->cancelled
               ? error_set(err, ERROR_CANCELLED, "the daemon is ending")
               : 0;
}

static uint64_t space_of(int dir, const char *name)
{
    struct stat status;

    return fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ? 0
                                                                : (uint64_t)status.st_blocks * 512;
}

/* Returns 1 if the file is gone, or in a dry run would be, and 0 if a pin keeps it. */
static int remove_file(struct collection *collection, int dir, const char *name, struct error *err)
{
    uint64_t bytes = space_of(dir, name);
    int gone = collection->dry_run ? !pin_watch_spares(collection->watch, name)
                                   : pin_watch_remove(collection->watch, dir, name, err);

    collection->freed_bytes += gone > 0 ? bytes : 0;
    return gone;
}

/* Removes the manifests that nothing names or pins, and fills `live` with the others. */
static int sweep_manifests(struct sweep *sweep, struct error *err)
{
    struct collection *collection = sweep->collection;
    int dir = sweep->store->home->manifests;
    g_autoptr(GPtrArray) names = dir_list(dir, err);
    GHashTableIter each;
    void *id;

    for (g_hash_table_iter_init(&each, collection->roots);
         g_hash_table_iter_next(&each, &id, NULL);)
        g_hash_table_add(sweep->live, g_strdup(id));
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];

        if (!digest_is_valid(name) || g_hash_table_contains(sweep->live, name))
            continue;

        int gone = remove_file(collection, dir, name, err);
        if (gone < 0)
            return -1;
        if (!gone)
            g_hash_table_add(sweep->live, g_strdup(name));
    }
    return names ? 0 : -1;
}

/* A node of a cluster may not have fetched a manifest, or its memory, and then needs no chunk. */
static bool is_unfetched(struct store *store, const char *id, const struct manifest *manifest)
{
    struct error ignored;

    if (!store->remote)
        return false;
    if (!manifest)
        return faccessat(store->home->manifests, id, F_OK, 0) < 0;

    struct pack_location index = { .entry.digest = manifest->memory.index };
    return pack_index_find(store->index, &index, 1, &ignored) == 0 && !index.pack.hex[0];
}

static int count_manifest(struct sweep *sweep, const char *id, struct error *err)
{
    const char *owner = g_hash_table_lookup(sweep->collection->roots, id);
    AUTO(manifest_freep) struct manifest *manifest = manifest_get(sweep->store, id, NULL, err);
    g_autoptr(GHashTable) objects = digest_set_new();
    g_autoptr(GHashTable) layers = digest_set_new();

    if (manifest) {
        manifest_list_layers(manifest, layers);
        manifest_list_layers(manifest, sweep->layers);
        if (manifest_list_cached_objects(sweep->store, manifest, objects, err) == 0)
            return pack_index_add_manifest(sweep->store->index, id, objects, layers, err);
    }
    if (is_unfetched(sweep->store, id, manifest))
        return 0;
    if (owner)
        return error_wrap(err, "nothing is freed until %s is mended or removed", owner);
    return err->kind == ERROR_INTERNAL ? -1 : 0;
}

/* Brings the pack index's counts up to date with `live`. */
static int recount(struct sweep *sweep, struct error *err)
{
    struct pack_index *index = sweep->store->index;
    GHashTableIter each;
    void *id;

    if (pack_index_list_manifests(index, sweep->counted, err) < 0)
        return -1;
    for (g_hash_table_iter_init(&each, sweep->live); g_hash_table_iter_next(&each, &id, NULL);)
        if (!g_hash_table_contains(sweep->counted, id) &&
            (check_wanted(sweep->collection, err) < 0 || count_manifest(sweep, id, err) < 0))
            return -1;
    for (g_hash_table_iter_init(&each, sweep->counted); g_hash_table_iter_next(&each, &id, NULL);) {
        if (g_hash_table_contains(sweep->live, id) || !digest_is_valid(id))
            continue;
        g_hash_table_add(sweep->dead, g_strdup(id));
        if (check_wanted(sweep->collection, err) < 0 ||
            (!sweep->collection->dry_run && pack_index_remove_manifest(index, id, err) < 0))
            return -1;
    }
    return pack_index_list_layers(index, sweep->dead, sweep->layers, err);
}

static int sweep_layers(struct sweep *sweep, struct error *err)
{
    struct collection *collection = sweep->collection;
    const struct home *home = sweep->store->home;
    g_autoptr(GPtrArray) names = dir_list(home->layers, err);
    bool linked = false;

    /* Set beforehand too, for a VM that ends just after its link has been seen. */
    sweep->store->has_linked_layers = true;
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];

        if (!digest_is_valid(name) || g_hash_table_contains(sweep->layers, name))
            continue;
        if (disks_has_links(home, name))
            linked = true;
        else if (remove_file(collection, home->links, name, err) < 0 ||
                 remove_file(collection, home->layers, name, err) < 0)
            return -1;
    }
    if (names && !collection->dry_run)
        sweep->store->has_linked_layers = linked;
    return names ? 0 : -1;
}

/* Takes the objects of `unused` that no thread has pinned out of the pack index. */
static int forget_objects(struct collection *collection, GArray *unused, struct error *err)
{
    for (guint i = unused->len; i > 0; i--) {
        const struct pack_entry *entry = &g_array_index(unused, struct pack_location, i - 1).entry;

        if (!collection->dry_run && !pin_watch_condemn(collection->watch, entry->digest.hex))
            g_array_remove_index_fast(unused, i - 1);
        else if (collection->dry_run && !pin_watch_spares(collection->watch, entry->digest.hex))
            collection->freed_bytes += entry->length;
    }

    int result =
        collection->dry_run ? 0 : pack_index_remove_objects(collection->store->index, unused, err);
    pin_watch_settle(collection->watch);
    return result;
}

static int sweep_objects(struct collection *collection, struct error *err)
{
    for (int64_t cursor = 0; check_wanted(collection, err) == 0;) {
        g_autoptr(GArray) unused = pack_index_list_unused(collection->store->index, &cursor, err);

        if (unused && unused->len == 0)
            return 0;
        if (!unused || forget_objects(collection, unused, err) < 0)
            break;
    }
    return -1;
}

/* A pack that cannot be trimmed keeps its space until it loses its last object. */
static void punch_holes(struct store *store, const char *name, const GArray *kept)
{
    AUTO(closep)
    int fd = openat(store->home->packs, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;
    struct error err;

    /* Through another hard link, as in a backup, the objects may still be in use. */
    if (fd < 0 || fstat(fd, &status) < 0 || status.st_nlink != 1)
        return;

    const struct file_identity before = file_identity_at(fd, "");
    checked_objects_begin_trim(store->checked_objects, name, &before);
    if (pack_trim(fd, kept, &err) < 0)
        log_warn("free space in packs/%s: %s", name, err.message);

    const struct file_identity after = file_identity_at(fd, "");
    checked_objects_end_trim(store->checked_objects, name, &after);
}

static int trim_pack(struct collection *collection, const char *name, struct error *err)
{
    struct store *store = collection->store;
    int dir = store->home->packs;
    uint64_t before = space_of(dir, name);
    int64_t version = 0;
    g_autoptr(GArray) kept = pack_index_list_entries(store->index, name, &version, err);

    if (!kept || (kept->len == 0 && dir_remove(dir, name, err) < 0))
        return -1;
    if (kept->len > 0)
        punch_holes(store, name, kept);
    else
        checked_objects_forget(store->checked_objects, name);

    uint64_t after = space_of(dir, name);
    collection->freed_bytes += before - MIN(before, after);
    return pack_index_note_trimmed(store->index, name, version, err);
}

static int trim_packs(struct collection *collection, struct error *err)
{
    g_autoptr(GHashTable) names = digest_set_new();
    GHashTableIter each;
    void *name;

    if (pack_index_list_packs(collection->store->index, true, names, err) < 0)
        return -1;
    for (g_hash_table_iter_init(&each, names); g_hash_table_iter_next(&each, &name, NULL);)
        if (check_wanted(collection, err) < 0 ||
            (digest_is_valid(name) && trim_pack(collection, name, err) < 0))
            return -1;
    return 0;
}

int collection_sweep(struct collection *collection, struct error *err)
{
    AUTO(sweep_clear)
    struct sweep sweep = { .collection = collection,
                           .store = collection->store,
                           .live = digest_set_new(),
                           .counted = digest_set_new(),
                           .dead = digest_set_new(),
                           .layers = digest_set_new() };

    if (sweep_manifests(&sweep, err) < 0 || recount(&sweep, err) < 0 ||
        sweep_layers(&sweep, err) < 0 || sweep_objects(collection, err) < 0)
        return -1;
    if (collection->dry_run)
        return pack_index_measure_own(sweep.store->index, sweep.dead, &collection->freed_bytes,
                                      err);
    return trim_packs(collection, err);
}
