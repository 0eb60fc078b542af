#include "cluster/publish.h"

#include "base/file.h"
#include "cluster/blobs.h"
#include "cluster/bucket.h"
#include "cluster/download.h"
#include "cluster/pins.h"
#include "cluster/upload.h"
#include "store/manifest.h"
#include "store/objects.h"

struct blob_source {
    struct cluster *cluster;
    enum stored_kind kind;
    const char *digest;
    const json_t *index;
};

static GBytes *read_block(const struct upload_item *item, const void *data, struct error *err)
{
    const struct blob_source *blob = data;
    g_autoptr(GBytes) bytes =
        blob_read_block(blob->cluster, blob->kind, blob->digest, blob->index, item->source, err);

    if (!bytes)
        return NULL;
    if (strcmp(digest_of(g_bytes_get_data(bytes, NULL), item->size).hex, item->digest.hex) != 0) {
        error_set(err, ERROR_DAMAGED, "%s/%s does not match its index",
                  store_folder_name(blob->kind), blob->digest);
        return NULL;
    }

    g_autoptr(GBytes) stored = pack_encode(g_bytes_get_data(bytes, NULL), item->size);
    return g_bytes_get_size(stored) < item->size ? TAKE(stored) : TAKE(bytes);
}

static int upload_blob(struct cluster *cluster, enum stored_kind kind, const char *digest,
                       struct error *err)
{
    AUTO_JSON *index = blob_make_index(cluster, kind, digest, err);
    const json_t *blocks = json_object_get(index, "blocks");
    g_autoptr(GHashTable) digests = digest_set_new();
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct upload_item));
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();
    const struct blob_source blob = { cluster, kind, digest, index };
    const json_t *block;
    size_t i;

    json_array_foreach (blocks, i, block)
        g_hash_table_add(digests, g_strdup(json_get_text(block, "digest")));
    if (!index || upload_find_shared(cluster, digests, &map, err) < 0)
        return -1;
    json_array_foreach (blocks, i, block) {
        const struct upload_item item = { digest_from_text(json_get_text(block, "digest")),
                                          (uint32_t)json_get_int(block, "size"), block };

        if (g_hash_table_remove(digests, item.digest.hex) &&
            !g_hash_table_contains(map.locations, item.digest.hex))
            g_array_append_val(items, item);
    }
    if (upload_objects(cluster, items, (struct upload_source){ read_block, &blob }, &map, err) < 0)
        return -1;
    return upload_record(cluster, store_folder_name(kind), digest, index, &map, err);
}

/*
 * Returns 1 if the bucket has the blob, encrypted. An index does not prove that, since a collection
 * may have deleted its packs.
 */
static int has_blob(struct cluster *cluster, enum stored_kind kind, const char *digest,
                    struct error *err)
{
    AUTO_JSON *index = bucket_get_json(cluster, store_folder_name(kind), digest, err);
    json_t *packs = json_object_get(index, "packs");
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();

    if (!index)
        return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED ? 0 : -1;
    if (pack_map_read(&map, packs, NULL, err) < 0)
        return 0;
    map_cache_add(cluster->map_cache, packs);

    int missing = upload_check_packs(cluster, &map, err);
    return missing < 0 ? -1 : missing == 0;
}

/* The blob is pinned. */
static int publish_blob(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        struct error *err)
{
    int there = pin_has_seen(cluster, digest) ? 1 : has_blob(cluster, kind, digest, err);

    if (there < 0 || (!there && upload_blob(cluster, kind, digest, err) < 0))
        return -1;
    pin_saw(cluster, digest);
    return 0;
}

/* The head is pinned. Its layer files go first, so that no node finds a head without them. */
static int publish_image(struct cluster *cluster, const char *digest, struct error *err)
{
    AUTO(layered_table_clear) struct layered_table table = { 0 };

    if (pin_has_seen(cluster, digest))
        return 0;
    if (blob_read_table(cluster, digest, &table, err) < 0)
        return -1;
    for (guint i = 0; i < layered_table_count(&table); i++)
        pin_note(STORED_IMAGE, layered_table_layer(&table, i));
    if (pin_take(cluster, err) < 0)
        return -1;
    for (guint i = 0; i < layered_table_count(&table); i++)
        if (publish_blob(cluster, STORED_IMAGE, layered_table_layer(&table, i), err) < 0)
            return -1;
    return publish_blob(cluster, STORED_IMAGE, digest, err);
}

static GBytes *read_object(const struct upload_item *item, const void *data, struct error *err)
{
    const struct cluster *cluster = data;

    return objects_get_stored(cluster->artifacts->store, item->digest.hex, err);
}

/* Returns the members of the set `digests` that are in neither the local store nor `map`. */
static GHashTable *list_absent(struct store *store, GHashTable *digests, const struct pack_map *map,
                               struct error *err)
{
    g_autoptr(GArray) locations = objects_locate(store, digests, err);
    GHashTable *absent = locations ? digest_set_new() : NULL;

    for (guint i = 0; locations && i < locations->len; i++) {
        const struct pack_location *location = &g_array_index(locations, struct pack_location, i);

        if (!location->pack.hex[0] &&
            !g_hash_table_contains(map->locations, location->entry.digest.hex))
            g_hash_table_add(absent, g_strdup(location->entry.digest.hex));
    }
    return absent;
}

/*
 * Fills `map` with the objects that need no upload, and makes sure that the store has the others. A
 * manifest that was made from another one can name objects that this node has never fetched.
 */
static int gather_objects(struct cluster *cluster, GHashTable *digests, struct pack_map *map,
                          struct error *err)
{
    struct store *store = cluster->artifacts->store;
    g_autoptr(GHashTable) unfetched = list_absent(store, digests, map, err);

    if (!unfetched || download_locate(cluster, unfetched, map, err) < 0 ||
        upload_find_shared(cluster, digests, map, err) < 0)
        return -1;

    g_autoptr(GHashTable) absent = list_absent(store, digests, map, err);
    if (absent && g_hash_table_size(absent) > 0)
        return store->remote->fetch_objects(store->remote, absent, err);
    return absent ? 0 : -1;
}

static int publish_memory(struct cluster *cluster, const char *id, const struct manifest *manifest,
                          struct error *err)
{
    struct store *store = cluster->artifacts->store;
    g_autoptr(GHashTable) digests = digest_set_new();
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct upload_item));
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();
    AUTO_JSON *record = json_object();

    if (manifest_list_objects(store, manifest, digests, err) < 0 ||
        gather_objects(cluster, digests, &map, err) < 0)
        return -1;

    /* In the order of the local packs, in which objects that change together are neighbours. */
    g_autoptr(GArray) locations = objects_locate(store, digests, err);
    if (!locations)
        return -1;
    g_array_sort(locations, pack_location_compare);
    for (guint i = 0; i < locations->len; i++) {
        const struct pack_entry *entry = &g_array_index(locations, struct pack_location, i).entry;
        const struct upload_item item = { .digest = entry->digest, .size = entry->size };

        if (!g_hash_table_contains(map.locations, entry->digest.hex))
            g_array_append_val(items, item);
    }
    if (upload_objects(cluster, items, (struct upload_source){ read_object, cluster }, &map, err) <
        0)
        return -1;
    return upload_record(cluster, BUCKET_MAPS, id, record, &map, err);
}

static int publish_manifest(struct cluster *cluster, const char *id, struct error *err)
{
    struct store *store = cluster->artifacts->store;

    STORE_SCOPE(store);
    store_pin(id);

    AUTO(manifest_freep) struct manifest *manifest = manifest_get(store, id, NULL, err);
    g_autoptr(GBytes) file =
        manifest ? file_read(store->home->manifests, id, MANIFEST_MAX_BYTES, err) : NULL;

    if (!file)
        return -1;
    pin_note(STORED_IMAGE, manifest->image.hex);
    if (manifest_needs_modules(manifest))
        pin_note(STORED_IMAGE, manifest->modules.hex);
    for (size_t i = 0; i < manifest->layer_count; i++)
        pin_note(STORED_LAYER, manifest->layers[i].hex);
    for (size_t i = 0; manifest_mount(manifest, i); i++)
        pin_note(STORED_IMAGE, manifest_mount(manifest, i));
    if (pin_take(cluster, err) < 0 || publish_image(cluster, manifest->image.hex, err) < 0 ||
        (manifest_needs_modules(manifest) &&
         publish_blob(cluster, STORED_IMAGE, manifest->modules.hex, err) < 0))
        return -1;
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (publish_blob(cluster, STORED_LAYER, manifest->layers[i].hex, err) < 0)
            return -1;
    for (size_t i = 0; manifest_mount(manifest, i); i++)
        if (publish_image(cluster, manifest_mount(manifest, i), err) < 0)
            return -1;
    if ((manifest_has_memory(manifest) && publish_memory(cluster, id, manifest, err) < 0) ||
        bucket_put(cluster, store_folder_name(STORED_MANIFEST), id, file, err) < 0)
        return -1;
    pin_saw(cluster, id);
    return 0;
}

int publish(struct cluster *cluster, enum stored_kind kind, const char *digest, struct error *err)
{
    PIN_SCOPE(cluster);
    pin_note(kind, digest);
    if (pin_take(cluster, err) < 0)
        return -1;
    if (kind == STORED_IMAGE)
        return publish_image(cluster, digest, err);
    if (kind != STORED_MANIFEST)
        return publish_blob(cluster, kind, digest, err);
    return pin_has_seen(cluster, digest) ? 0 : publish_manifest(cluster, digest, err);
}
