#include "cluster/bucket_gc.h"

#include "cluster/bucket.h"
#include "cluster/membership.h"
#include "cluster/pack_map.h"
#include "cluster/pins.h"
#include "cluster/records.h"
#include "cluster/reencrypt.h"
#include "store/manifest.h"

#define COLLECTOR "collector"

/* The folder in which a writer of format 1 listed the chunks that it needed. */
#define PIN_LISTS "pins"

static const char *const root_prefixes[] = { "snapshots/", "images/", "kernels/", "volumes/",
                                             SANDBOXES };

struct sweep {
    struct cluster *cluster;
    const struct bucket_gc *gc;
    const struct keys *keys;
    GHashTable *marks;       /* the first PIN_DIGITS of each name to keep, as a number */
    GHashTable *reencrypted; /* the paths of roots; NULL if all is under `keys` already */
    GHashTable *wanted;      /* the paths of the marked records, until a listing has shown them */
    GHashTable *followed;    /* the manifests whose roots are marked */
    GHashTable *versions;    /* by path, the version of each map or index whose packs are marked */
    int64_t read_up_to[COUNT_OF(root_prefixes)];
    const char *folder;
    GArray *garbage; /* of one page of the listing, whose names it borrows */
};

static void sweep_clear(struct sweep *sweep)
{
    g_hash_table_unref(sweep->marks);
    g_clear_pointer(&sweep->reencrypted, g_hash_table_unref);
    g_hash_table_unref(sweep->wanted);
    g_hash_table_unref(sweep->followed);
    g_hash_table_unref(sweep->versions);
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
    if (digest_is_valid(digest))
        g_hash_table_add(sweep->marks, mark_of(digest));
}

static bool is_marked(const struct sweep *sweep, const char *digest)
{
    return g_hash_table_contains(sweep->marks, mark_of(digest));
}

static void mark_record(struct sweep *sweep, const char *folder, const char *digest)
{
    const struct digest name = keys_hide(sweep->keys, digest);

    mark(sweep, name.hex);
    g_hash_table_add(sweep->wanted, g_strjoin("/", folder, name.hex, NULL));
}

/* A root may be missing because it has not been uploaded yet. check_garbage rules out the rest. */
static int unless_missing(const struct error *err)
{
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

static int check_going_on(const struct sweep *sweep, struct error *err)
{
    if (wait_hung_up(sweep->gc->hangup_fd))
        return error_set(err, ERROR_CANCELLED, "the collection was called off");
    return cluster_refuse_ending(sweep->cluster, err);
}

/* Marks only a root's name under the current key, so its other forms are garbage after this. */
static int mark_root(struct sweep *sweep, enum stored_kind kind, const char *digest,
                     struct error *err)
{
    if (!digest_is_valid(digest))
        return 0;
    mark_record(sweep, store_folder_name(kind), digest);
    if (!sweep->reencrypted || !g_hash_table_add(sweep->reencrypted, bucket_name(kind, digest)))
        return 0;
    return check_going_on(sweep, err) < 0 ? -1 : reencrypt_root(sweep->cluster, kind, digest, err);
}

/* `items` is an array of {digest}. */
static int mark_images(struct sweep *sweep, const json_t *items, struct error *err)
{
    for (size_t i = 0; i < json_array_size(items); i++)
        if (mark_root(sweep, STORED_IMAGE, json_get_text(json_array_get(items, i), "digest"), err) <
            0)
            return -1;
    return 0;
}

static int mark_spec(struct sweep *sweep, const json_t *spec, struct error *err)
{
    if (mark_root(sweep, STORED_IMAGE, json_get_text(spec, "image_digest"), err) < 0 ||
        mark_root(sweep, STORED_KERNEL, json_get_text(spec, "kernel_digest"), err) < 0 ||
        mark_root(sweep, STORED_IMAGE, json_get_text(spec, "modules_digest"), err) < 0)
        return -1;
    return mark_images(sweep, json_object_get(spec, "mounts"), err);
}

static int follow_manifest(struct sweep *sweep, const char *id, struct error *err)
{
    if (!digest_is_valid(id) || g_hash_table_contains(sweep->followed, id))
        return 0;
    if (mark_root(sweep, STORED_MANIFEST, id, err) < 0)
        return -1;

    g_autoptr(GBytes) file = bucket_get_manifest(sweep->cluster, id, err);
    if (!file)
        return unless_missing(err);

    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_parse(g_bytes_get_data(file, NULL), g_bytes_get_size(file), err);

    if (!manifest || mark_spec(sweep, manifest->spec, err) < 0)
        return -1;
    if (manifest_has_memory(manifest))
        mark_record(sweep, BUCKET_MAPS, id);
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (mark_root(sweep, STORED_LAYER, manifest->layers[i].hex, err) < 0)
            return -1;
    g_hash_table_add(sweep->followed, g_strdup(id));
    return 0;
}

static int follow_pinned(struct sweep *sweep, const char *root, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(root, "/", 2);
    const char *digest = parts[0] ? parts[1] : NULL;

    if (g_strcmp0(parts[0], PIN_LISTS) == 0)
        return error_set(err, ERROR_CONFLICT, "a node of format 1 is writing to S3; upgrade it");
    if (g_strcmp0(parts[0], store_folder_name(STORED_MANIFEST)) == 0)
        return follow_manifest(sweep, digest, err);
    for (enum stored_kind kind = STORED_KERNEL; kind <= STORED_LAYER; kind++)
        if (g_strcmp0(parts[0], store_folder_name(kind)) == 0)
            return mark_root(sweep, kind, digest, err);
    mark(sweep, digest);
    return 0;
}

static int refuse(const char *what, struct error *err)
{
    return err->kind == ERROR_UNAVAILABLE || err->kind == ERROR_CANCELLED
               ? -1
               : error_wrap(err, "nothing is freed in S3 until %s is mended or removed", what);
}

static int follow_entry(struct sweep *sweep, const json_t *entry, struct error *err)
{
    const char *key = json_get_text(entry, "key");
    const json_t *row = g_str_has_prefix(key, SANDBOXES) ? json_object_get(etcd_value(entry), "row")
                                                         : etcd_value(entry);

    enum stored_kind kind = g_str_has_prefix(key, "kernels/") ? STORED_KERNEL : STORED_IMAGE;
    if (mark_spec(sweep, json_object_get(row, "profile"), err) < 0 ||
        mark_root(sweep, kind, json_get_text(row, "digest"), err) < 0 ||
        mark_root(sweep, STORED_IMAGE, json_get_text(row, "modules_digest"), err) < 0 ||
        mark_images(sweep, json_object_get(row, "recent"), err) < 0 ||
        follow_manifest(sweep, json_get_text(row, "manifest"), err) < 0)
        return refuse(key, err);
    return 0;
}

/* Two nodes may upload one root at once, in different packs. So a changed file is read again. */
static int follow_map(struct sweep *sweep, const char *folder, const struct s3_entry *entry,
                      struct error *err)
{
    g_autofree char *path = g_strjoin("/", folder, entry->name, NULL);

    if (!digest_is_valid(entry->name) || !is_marked(sweep, entry->name) ||
        (entry->version && !g_strcmp0(entry->version, g_hash_table_lookup(sweep->versions, path))))
        return 0;

    AUTO_JSON *record = bucket_get_listed(sweep->cluster, folder, entry->name, err);
    if (!record)
        return unless_missing(err) < 0 ? refuse(path, err) : 0;

    const json_t *packs = json_object_get(record, "packs");
    for (size_t i = 0; i < json_array_size(packs); i++)
        mark(sweep, pack_name(json_get_text(json_array_get(packs, i), "key")).hex);
    if (mark_images(sweep, json_object_get(record, "layers"), err) < 0)
        return refuse(path, err);
    g_hash_table_insert(sweep->versions, TAKE(path), g_strdup(entry->version));
    return 0;
}

/* Marks the packs of the marked roots whose maps are in `folder`. */
static int follow_maps(struct sweep *sweep, const char *folder, struct error *err)
{
    g_autofree char *cursor = NULL;

    do {
        g_autoptr(GArray) page = s3_list(sweep->cluster->s3, folder, &cursor, err);

        if (!page)
            return -1;
        for (guint i = 0; i < page->len; i++)
            if (follow_map(sweep, folder, &g_array_index(page, struct s3_entry, i), err) < 0)
                return -1;
    } while (cursor);
    return 0;
}

/*
 * Marks what the pins name, and what the rows that changed since the last call name. The pins are
 * read first, because a writer whose pin ends between the two reads has written its row by then.
 * The maps are read last, for the same reason.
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
    /* The first pass over the images marks the layer files, and the second marks their packs. */
    if (follow_maps(sweep, store_folder_name(STORED_IMAGE), err) < 0)
        return -1;
    for (enum stored_kind kind = STORED_KERNEL; kind <= STORED_LAYER; kind++)
        if (follow_maps(sweep, store_folder_name(kind), err) < 0)
            return -1;
    return follow_maps(sweep, BUCKET_MAPS, err);
}

/* Strikes the records in `folder` from sweep->wanted, and adds the unmarked ones to `unmarked`. */
static int list_records(struct sweep *sweep, const char *folder, GPtrArray *unmarked,
                        struct error *err)
{
    g_autofree char *cursor = NULL;

    do {
        g_autoptr(GArray) page = s3_list(sweep->cluster->s3, folder, &cursor, err);

        if (!page)
            return -1;
        for (guint i = 0; i < page->len; i++) {
            const char *name = g_array_index(page, struct s3_entry, i).name;
            g_autofree char *path = g_strjoin("/", folder, name, NULL);

            g_hash_table_remove(sweep->wanted, path);
            if (digest_is_valid(name) && !is_marked(sweep, name))
                g_ptr_array_add(unmarked, TAKE(path));
        }
    } while (cursor);
    return 0;
}

struct inspection {
    const struct sweep *sweep;
    const GPtrArray *paths;
};

static int inspect_one(int index, void *data, struct error *err)
{
    const struct inspection *inspection = data;
    const char *path = inspection->paths->pdata[index];

    if (check_going_on(inspection->sweep, err) == 0 &&
        bucket_check_record(inspection->sweep->cluster, path, err) == 0)
        return 0;
    return err->kind != ERROR_DAMAGED
               ? -1
               : error_set(err, ERROR_DAMAGED,
                           "nothing is freed in S3, because %s is damaged or under another cluster "
                           "key, and may be in use; restore a later backup of etcd, or if the key "
                           "is right, delete that object",
                           path);
}

/*
 * A record's name depends on its key, so a root under a key that this node lacks looks like a
 * missing root and some garbage. If any root is missing, each record that is to go must open.
 */
static int check_garbage(struct sweep *sweep, struct error *err)
{
    g_autoptr(GPtrArray) unmarked = g_ptr_array_new_with_free_func(g_free);

    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++)
        if (kind != STORED_OBJECT &&
            list_records(sweep, store_folder_name(kind), unmarked, err) < 0)
            return -1;
    if (list_records(sweep, BUCKET_MAPS, unmarked, err) < 0)
        return -1;
    if (g_hash_table_size(sweep->wanted) == 0)
        return 0;
    return s3_in_parallel((int)unmarked->len, S3_SMALL_CALLS, inspect_one,
                          &(struct inspection){ sweep, unmarked }, err);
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

        if (digest_is_valid(entry->name) && !is_marked(sweep, entry->name)) {
            g_array_append_val(sweep->garbage, *entry);
            bytes += entry->size;
        }
    }
    return bytes;
}

/* Writers stop waiting for the batch when its lease ends. */
static int may_delete(void *data, struct error *err)
{
    const struct sweep *sweep = data;
    struct cluster *cluster = sweep->cluster;

    if (membership_check(cluster, err) < 0)
        return -1;
    if (membership_lease(cluster) != sweep->gc->lease)
        return error_set(err, ERROR_UNAVAILABLE, "node %s lost its lease", cluster->node);
    return check_going_on(sweep, err);
}

static int delete_one(int index, void *data, struct error *err)
{
    struct sweep *sweep = data;
    g_autofree char *name = g_strjoin(
        "/", sweep->folder, g_array_index(sweep->garbage, struct s3_entry, index).name, NULL);

    return s3_delete(sweep->cluster->s3, name, may_delete, sweep, err);
}

/* Deletes a key, with retries: a key left behind would block others until the lease ends. */
static void delete_key(const struct bucket_gc *gc, const char *key)
{
    struct cluster *cluster = gc->cluster;
    struct error ignored;

    while (membership_lease(cluster) == gc->lease &&
           etcd_delete(cluster->etcd, key, &ignored) < 0 && cluster_sleep(cluster, 1000))
        continue;
}

static int delete_batch(struct sweep *sweep, const GArray *page, uint64_t *bytes, struct error *err)
{
    struct etcd *etcd = sweep->cluster->etcd;
    AUTO_JSON *nothing = json_object();
    json_t *digests = json_object();
    AUTO_JSON *batch = json_pack("{s:o}", "digests", digests);
    AUTO_JSON *txn = etcd_begin();
    int result = -1;

    for (guint i = 0; i < sweep->garbage->len; i++)
        json_object_setn_new(digests, g_array_index(sweep->garbage, struct s3_entry, i).name,
                             PIN_DIGITS, json_true());
    etcd_then_put(etcd, txn, SWEEP_BATCH, batch, sweep->gc->lease);
    etcd_then_put(etcd, txn, SWEEP_COUNT, nothing, 0);
    if (etcd_commit(etcd, txn, err) >= 0 && mark_new_roots(sweep, err) == 0) {
        *bytes += choose_garbage(sweep, page);
        result = s3_in_parallel((int)sweep->garbage->len, S3_SMALL_CALLS, delete_one, sweep, err);
    }
    delete_key(sweep->gc, SWEEP_BATCH);
    return result;
}

static int sweep_folder(struct sweep *sweep, const char *folder, uint64_t *bytes, struct error *err)
{
    g_autofree char *cursor = NULL;

    sweep->folder = folder;
    do {
        g_autoptr(GArray) page = s3_list(sweep->cluster->s3, folder, &cursor, err);

        if (!page)
            return -1;

        uint64_t size = choose_garbage(sweep, page);
        if (!sweep->gc->lease)
            *bytes += size;
        else if (sweep->garbage->len > 0 && delete_batch(sweep, page, bytes, err) < 0)
            return -1;
    } while (cursor);
    return 0;
}

/* Returns 1 if a root may have another form than that under the current key. */
static int has_old_forms(struct cluster *cluster, struct error *err)
{
    return keyring_identity(cluster->keyring)->previous ? 1
                                                        : bucket_may_have_plaintext(cluster, err);
}

int bucket_gc_run(const struct bucket_gc *gc, uint64_t *bytes, struct error *err)
{
    struct cluster *cluster = gc->cluster;

    if (bucket_check(cluster, err) < 0 || bucket_check_key(cluster, NULL, err) < 0)
        return -1;

    int reencrypts = gc->lease ? has_old_forms(cluster, err) : 0;
    AUTO(sweep_clear)
    struct sweep sweep = { .cluster = cluster,
                           .gc = gc,
                           .keys = keyring_identity(cluster->keyring)->current,
                           .marks = g_hash_table_new(NULL, NULL),
                           .reencrypted = reencrypts > 0 ? digest_set_new() : NULL,
                           .wanted = digest_set_new(),
                           .followed = digest_set_new(),
                           .versions =
                               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                           .garbage = g_array_new(FALSE, FALSE, sizeof(struct s3_entry)) };

    if (reencrypts < 0 || mark_new_roots(&sweep, err) < 0 || check_garbage(&sweep, err) < 0)
        return -1;
    /* The note comes after the checks, which it would defeat, and before an old name is deleted. */
    if (gc->lease && keyring_identity(cluster->keyring)->previous &&
        bucket_note_key(cluster, err) < 0)
        return -1;
    /* No old form is left once the packs' turn comes, so no batch makes its own collector wait. */
    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++)
        if (sweep_folder(&sweep, store_folder_name(kind), bytes, err) < 0)
            return -1;
    if (sweep_folder(&sweep, BUCKET_MAPS, bytes, err) < 0 ||
        sweep_folder(&sweep, BUCKET_PACKS, bytes, err) < 0)
        return -1;
    return sweep_folder(&sweep, PIN_LISTS, bytes, err);
}

/* The key is ours already if an earlier write took effect and seemed to fail. */
static int take_key(struct cluster *cluster, int64_t lease, struct error *err)
{
    AUTO_JSON *value = json_pack("{s:s}", "node", cluster->node);
    int added = etcd_add(cluster->etcd, COLLECTOR, value, lease, err);

    if (added != 0)
        return added;

    AUTO_JSON *entry = etcd_get(cluster->etcd, COLLECTOR, err);
    return entry ? json_get_int(entry, "lease") == lease : -1;
}

int bucket_gc_begin(struct bucket_gc *gc, struct error *err)
{
    struct cluster *cluster = gc->cluster;
    int64_t lease = membership_lease(cluster);
    int ours = 0;

    if (lease && !atomic_exchange(&cluster->collecting, true)) {
        ours = take_key(cluster, lease, err);
        cluster->collecting = ours > 0;
    }
    if (ours == 0)
        return error_set(err, ERROR_CONFLICT, "another collection is under way in S3%s",
                         identity_is_changing(keyring_identity(cluster->keyring))
                             ? ", and encrypts its data; see: ramet node rekey --wait"
                             : "");
    gc->lease = ours > 0 ? lease : 0;
    return MIN(ours, 0);
}

void bucket_gc_end(struct bucket_gc *gc)
{
    if (!gc->lease)
        return;
    delete_key(gc, COLLECTOR);
    gc->lease = 0;
    gc->cluster->collecting = false;
}
