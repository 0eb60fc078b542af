/* Garbage collection in the bucket. pins.h says how uploads and downloads are kept safe. */
#include "cluster/blobs.h"
#include "cluster/bucket.h"
#include "cluster/membership.h"
#include "cluster/pins.h"
#include "cluster/records.h"
#include "store/chunks.h"
#include "store/manifest.h"

#define COLLECTOR "collector"

static const char *const root_prefixes[] = { "snapshots/", "images/", "kernels/", SANDBOXES };

struct sweep {
    struct cluster *cluster;
    int64_t lease;
    GHashTable *marks;    /* the first PIN_DIGITS of each digest to keep, as a number */
    GHashTable *followed; /* the roots whose every part is marked */
    int64_t read_up_to[COUNT_OF(root_prefixes)];
    const char *folder;
    GArray *garbage; /* of one page of the listing, whose names it borrows */
};

static void sweep_clear(struct sweep *sweep)
{
    g_hash_table_unref(sweep->marks);
    g_hash_table_unref(sweep->followed);
    g_array_unref(sweep->garbage);
}

static void *mark_of(const char *digest)
{
    char start[PIN_DIGITS + 1];

    g_strlcpy(start, digest, sizeof(start));
    return GSIZE_TO_POINTER(g_ascii_strtoull(start, NULL, 16));
}

static void mark(struct sweep *sweep, const char *digest)
{
    g_hash_table_add(sweep->marks, mark_of(digest));
}

/* A missing root is no failure: it has not been uploaded yet, so it has no parts to keep. */
static int unless_missing(const struct error *err)
{
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

/* Marks a root. Returns true if the root's parts are still to be marked. */
static bool begin_root(struct sweep *sweep, const char *digest)
{
    if (!digest_is_valid(digest))
        return false;
    mark(sweep, digest);
    return !g_hash_table_contains(sweep->followed, digest);
}

static int follow_blob(struct sweep *sweep, enum stored_kind kind, const char *digest,
                       struct error *err)
{
    if (!begin_root(sweep, digest))
        return 0;

    AUTO_JSON *index = blob_get_index(sweep->cluster, kind, digest, err);
    const json_t *blocks = json_object_get(index, "blocks");
    if (!index)
        return unless_missing(err);
    for (size_t i = 0; i < json_array_size(blocks); i++)
        mark(sweep, json_get_text(json_array_get(blocks, i), "digest"));
    g_hash_table_add(sweep->followed, g_strdup(digest));
    return 0;
}

static int follow_spec(struct sweep *sweep, const json_t *spec, struct error *err)
{
    if (follow_blob(sweep, STORED_IMAGE, json_get_text(spec, "image_digest"), err) < 0)
        return -1;
    return follow_blob(sweep, STORED_KERNEL, json_get_text(spec, "kernel_digest"), err);
}

static int follow_memory(struct sweep *sweep, const struct manifest *manifest, struct error *err)
{
    const char *memory = digest_text_or_null(&manifest->memory.index);
    g_autoptr(GHashTable) chunks = digest_set_new();
    GHashTableIter each;
    void *digest;

    if (!memory)
        return 0;
    mark(sweep, memory);
    mark(sweep, manifest->memory.devices.hex);

    g_autoptr(GBytes) index = bucket_get_object(sweep->cluster, memory, err);
    if (!index)
        return unless_missing(err);
    if (chunks_list_index(index, chunks, err) < 0)
        return -1;
    g_hash_table_iter_init(&each, chunks);
    while (g_hash_table_iter_next(&each, &digest, NULL))
        mark(sweep, digest);
    return 0;
}

static int follow_manifest(struct sweep *sweep, const char *id, struct error *err)
{
    if (!begin_root(sweep, id))
        return 0;

    g_autoptr(GBytes) file = bucket_get_manifest(sweep->cluster, id, err);
    if (!file)
        return unless_missing(err);

    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_parse(g_bytes_get_data(file, NULL), g_bytes_get_size(file), err);

    if (!manifest || follow_memory(sweep, manifest, err) < 0 ||
        follow_spec(sweep, manifest->spec, err) < 0)
        return -1;
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (follow_blob(sweep, STORED_LAYER, manifest->layers[i].hex, err) < 0)
            return -1;
    g_hash_table_add(sweep->followed, g_strdup(id));
    return 0;
}

static int follow_pin_list(struct sweep *sweep, const char *name, const char *id, struct error *err)
{
    if (!begin_root(sweep, id))
        return 0;

    g_autoptr(GBytes) pins = s3_get(sweep->cluster->s3, name, STORE_OBJECT_MAX_BYTES, err);
    if (!pins)
        return unless_missing(err);
    for (size_t at = 0; at + PIN_DIGITS <= g_bytes_get_size(pins); at += PIN_DIGITS) {
        g_autofree char *start =
            g_strndup((const char *)g_bytes_get_data(pins, NULL) + at, PIN_DIGITS);
        mark(sweep, start);
    }
    g_hash_table_add(sweep->followed, g_strdup(id));
    return 0;
}

static int follow_pinned(struct sweep *sweep, const char *root, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(root, "/", 2);
    const char *digest = parts[0] ? parts[1] : NULL;

    if (g_strcmp0(parts[0], PIN_LISTS) == 0)
        return follow_pin_list(sweep, root, digest, err);
    if (g_strcmp0(parts[0], store_folder_name(STORED_MANIFEST)) == 0)
        return follow_manifest(sweep, digest, err);
    for (enum stored_kind kind = STORED_KERNEL; kind <= STORED_LAYER; kind++)
        if (g_strcmp0(parts[0], store_folder_name(kind)) == 0)
            return follow_blob(sweep, kind, digest, err);
    begin_root(sweep, digest);
    return 0;
}

static int follow_entry(struct sweep *sweep, const json_t *entry, struct error *err)
{
    const char *key = json_get_text(entry, "key");
    const json_t *row = g_str_has_prefix(key, SANDBOXES) ? json_object_get(etcd_value(entry), "row")
                                                         : etcd_value(entry);

    if (follow_manifest(sweep, json_get_text(row, "manifest"), err) < 0 ||
        follow_spec(sweep, json_object_get(row, "profile"), err) < 0 ||
        follow_blob(sweep, g_str_has_prefix(key, "kernels/") ? STORED_KERNEL : STORED_IMAGE,
                    json_get_text(row, "digest"), err) < 0)
        return err->kind == ERROR_UNAVAILABLE
                   ? -1
                   : error_wrap(err, "nothing is freed in S3 until %s is mended or removed", key);
    return 0;
}

/*
 * Marks what the pins name, and what the rows that changed since the last call name. The pins are
 * read first, because a writer whose pin ends between the two reads has written its row by then.
 */
static int mark_new_roots(struct sweep *sweep, struct error *err)
{
    AUTO_JSON *pins = etcd_values(sweep->cluster->etcd, PINS, err);
    const char *root;
    json_t *unused;

    if (!pins)
        return -1;
    for (size_t i = 0; i < json_array_size(pins); i++)
        json_object_foreach (json_array_get(pins, i), root, unused)
            if (follow_pinned(sweep, root, err) < 0)
                return -1;

    for (size_t i = 0; i < COUNT_OF(root_prefixes); i++) {
        struct etcd_range range = { .prefix = root_prefixes[i], .after = sweep->read_up_to[i] };
        AUTO_JSON *entries = etcd_list(sweep->cluster->etcd, &range, err);

        if (!entries)
            return -1;
        for (size_t j = 0; j < json_array_size(entries); j++)
            if (follow_entry(sweep, json_array_get(entries, j), err) < 0)
                return -1;
        sweep->read_up_to[i] = range.revision;
    }
    return 0;
}

/*
 * Puts the unmarked entries of `page` in sweep->garbage, and returns their size. An entry whose
 * name is not a digest was not written by ramet, and is left alone.
 */
static uint64_t choose_garbage(struct sweep *sweep, const GArray *page)
{
    uint64_t bytes = 0;

    g_array_set_size(sweep->garbage, 0);
    for (guint i = 0; i < page->len; i++) {
        const struct s3_entry *entry = &g_array_index(page, struct s3_entry, i);

        if (digest_is_valid(entry->name) &&
            !g_hash_table_contains(sweep->marks, mark_of(entry->name))) {
            g_array_append_val(sweep->garbage, *entry);
            bytes += entry->size;
        }
    }
    return bytes;
}

static int delete_one(int index, void *data, struct error *err)
{
    const struct sweep *sweep = data;
    struct cluster *cluster = sweep->cluster;
    g_autofree char *name = g_strjoin(
        "/", sweep->folder, g_array_index(sweep->garbage, struct s3_entry, index).name, NULL);

    /* Writers stop waiting for the batch when its lease ends. */
    if (membership_check(cluster, err) < 0)
        return -1;
    if (membership_lease(cluster) != sweep->lease || !cluster_sleep(cluster, 0))
        return error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease or is ending",
                         cluster->node);
    return s3_delete(cluster->s3, name, err);
}

/* Deletes a key, with retries: a key left behind would block others until the lease ends. */
static void delete_key(const struct sweep *sweep, const char *key)
{
    struct error ignored;

    while (membership_lease(sweep->cluster) == sweep->lease &&
           etcd_delete(sweep->cluster->etcd, key, &ignored) < 0 &&
           cluster_sleep(sweep->cluster, 1000))
        continue;
}

static int delete_batch(struct sweep *sweep, const GArray *page, uint64_t *bytes, struct error *err)
{
    struct etcd *etcd = sweep->cluster->etcd;
    AUTO_JSON *nothing = json_object();
    AUTO_JSON *txn = etcd_begin();
    int result = -1;

    etcd_then_put(etcd, txn, SWEEP_BATCH, nothing, sweep->lease);
    etcd_then_put(etcd, txn, SWEEP_COUNT, nothing, 0);
    if (etcd_commit(etcd, txn, err) >= 0 && mark_new_roots(sweep, err) == 0) {
        *bytes += choose_garbage(sweep, page);
        result = s3_in_parallel((int)sweep->garbage->len, delete_one, sweep, err);
    }
    delete_key(sweep, SWEEP_BATCH);
    return result;
}

static int sweep_folder(struct sweep *sweep, const char *folder, bool dry_run, uint64_t *bytes,
                        struct error *err)
{
    g_autofree char *token = NULL;

    sweep->folder = folder;
    do {
        g_autoptr(GArray) page = s3_list(sweep->cluster->s3, folder, &token, err);

        if (!page)
            return -1;

        uint64_t size = choose_garbage(sweep, page);
        if (dry_run)
            *bytes += size;
        else if (sweep->garbage->len > 0 && delete_batch(sweep, page, bytes, err) < 0)
            return -1;
    } while (token);
    return 0;
}

static int sweep_all(struct sweep *sweep, bool dry_run, uint64_t *bytes, struct error *err)
{
    if (bucket_check(sweep->cluster, err) < 0 || mark_new_roots(sweep, err) < 0)
        return -1;
    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++)
        if (sweep_folder(sweep, store_folder_name(kind), dry_run, bytes, err) < 0)
            return -1;
    return sweep_folder(sweep, PIN_LISTS, dry_run, bytes, err);
}

int cluster_collect(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err)
{
    AUTO(sweep_clear)
    struct sweep sweep = { .cluster = cluster,
                           .lease = membership_lease(cluster),
                           .marks = g_hash_table_new(NULL, NULL),
                           .followed = digest_set_new(),
                           .garbage = g_array_new(FALSE, FALSE, sizeof(struct s3_entry)) };
    AUTO_JSON *collector = json_pack("{s:s}", "node", cluster->node);

    if (dry_run)
        return sweep_all(&sweep, true, bytes, err);

    int ours = sweep.lease ? etcd_add(cluster->etcd, COLLECTOR, collector, sweep.lease, err) : 0;
    if (ours <= 0)
        return ours < 0 ? -1
                        : error_set(err, ERROR_CONFLICT, "another collection is under way in S3");

    int result = sweep_all(&sweep, false, bytes, err);
    delete_key(&sweep, COLLECTOR);
    return result;
}
