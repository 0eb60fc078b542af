#include "cluster/publish.h"

#include "base/file.h"
#include "cluster/blobs.h"
#include "cluster/pins.h"
#include "cluster/replica.h"
#include "store/manifest.h"

struct bundle {
    enum stored_kind kind;
    const char *digest;
    json_t *index; /* NULL if all of it is known to be there */
    bool is_new;
};

/* An object, and where its bytes are: in a bundle, or else in the store. */
struct piece {
    const char *digest;
    const struct bundle *bundle;
    const json_t *block;
};

struct shipment {
    struct cluster *cluster;
    struct bundle bundles[MANIFEST_MAX_LAYERS + 1];
    size_t blob_count;
    GHashTable *objects; /* of the store */
    GArray *pieces;
};

static void shipment_clear(struct shipment *shipment)
{
    for (size_t i = 0; i < shipment->blob_count; i++)
        json_decref(shipment->bundles[i].index);
    g_hash_table_unref(shipment->objects);
    g_array_unref(shipment->pieces);
}

static void add_bundle(struct shipment *shipment, enum stored_kind kind, const char *digest)
{
    pin_note(kind, digest);
    shipment->bundles[shipment->blob_count++] = (struct bundle){ .kind = kind, .digest = digest };
}

/* An index in the bucket spares the hashing, but does not prove that its blocks are there. */
static int find_index(struct cluster *cluster, struct bundle *bundle, struct error *err)
{
    if (pin_has_seen(cluster, bundle->digest))
        return 0;
    bundle->index = blob_get_index(cluster, bundle->kind, bundle->digest, err);
    bundle->is_new = !bundle->index && (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED);
    if (bundle->is_new)
        bundle->index = blob_make_index(cluster, bundle->kind, bundle->digest, err);
    return bundle->index ? 0 : -1;
}

static void add_piece(struct shipment *shipment, GHashTable *pinned, struct piece piece)
{
    if (g_hash_table_add(pinned, (char *)piece.digest))
        g_array_append_val(shipment->pieces, piece);
}

/* Pins every object, and leaves those in `pieces` that may be missing. */
static int pin_pieces(struct shipment *shipment, struct error *err)
{
    g_autoptr(GHashTable) pinned = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter each;
    void *digest;

    g_hash_table_iter_init(&each, shipment->objects);
    while (g_hash_table_iter_next(&each, &digest, NULL))
        add_piece(shipment, pinned, (struct piece){ .digest = digest });
    for (const struct bundle *bundle = shipment->bundles;
         bundle < shipment->bundles + shipment->blob_count; bundle++) {
        const json_t *blocks = json_object_get(bundle->index, "blocks");

        for (size_t i = 0; i < json_array_size(blocks); i++) {
            const json_t *block = json_array_get(blocks, i);
            add_piece(shipment, pinned,
                      (struct piece){ json_get_text(block, "digest"), bundle, block });
        }
    }
    if (pin_take(shipment->cluster, g_hash_table_size(pinned) ? pinned : NULL, err) < 0)
        return -1;
    for (guint i = shipment->pieces->len; i > 0; i--)
        if (pin_has_seen(shipment->cluster,
                         g_array_index(shipment->pieces, struct piece, i - 1).digest))
            g_array_remove_index_fast(shipment->pieces, i - 1);
    return 0;
}

static GBytes *read_piece(struct cluster *cluster, const struct piece *piece, struct error *err)
{
    const struct bundle *bundle = piece->bundle;

    if (!bundle)
        return store_get_cached(cluster->host->store, piece->digest, err);

    g_autoptr(GBytes) bytes =
        blob_read_block(cluster, bundle->kind, bundle->digest, bundle->index, piece->block, err);
    if (!bytes || strcmp(digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)).hex,
                         piece->digest) == 0)
        return TAKE(bytes);
    error_set(err, ERROR_DAMAGED, "%s/%s does not match its index", store_folder_name(bundle->kind),
              bundle->digest);
    return NULL;
}

static int send_piece(int index, void *data, struct error *err)
{
    const struct shipment *shipment = data;
    const struct piece *piece = &g_array_index(shipment->pieces, struct piece, index);
    g_autofree char *name = replica_name(STORED_OBJECT, piece->digest);
    int there = s3_has(shipment->cluster->s3, name, err);

    if (there != 0)
        return there;

    g_autoptr(GBytes) bytes = read_piece(shipment->cluster, piece, err);
    return bytes ? s3_put(shipment->cluster->s3, name, bytes, err) : -1;
}

static int ship(struct shipment *shipment, struct error *err)
{
    struct cluster *cluster = shipment->cluster;

    if (pin_take(cluster, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < shipment->blob_count; i++)
        if (find_index(cluster, &shipment->bundles[i], err) < 0)
            return -1;
    if (pin_pieces(shipment, err) < 0 ||
        s3_in_parallel((int)shipment->pieces->len, send_piece, shipment, err) < 0)
        return -1;
    for (guint i = 0; i < shipment->pieces->len; i++)
        pin_saw(cluster, g_array_index(shipment->pieces, struct piece, i).digest);

    for (const struct bundle *bundle = shipment->bundles;
         bundle < shipment->bundles + shipment->blob_count; bundle++) {
        if (bundle->is_new &&
            blob_put_index(cluster, bundle->kind, bundle->digest, bundle->index, err) < 0)
            return -1;
        pin_saw(cluster, bundle->digest);
    }
    return 0;
}

static int ship_manifest(struct shipment *shipment, const char *id, struct error *err)
{
    struct cluster *cluster = shipment->cluster;
    struct store *store = cluster->host->store;
    AUTO(manifest_freep) struct manifest *manifest = manifest_get(store, id, NULL, err);
    g_autoptr(GBytes) file =
        manifest ? file_read(store->home->manifests, id, MANIFEST_MAX_BYTES, err) : NULL;

    g_autofree char *name = replica_name(STORED_MANIFEST, id);

    if (!file || manifest_list_objects(store, manifest, shipment->objects, err) < 0)
        return -1;
    add_bundle(shipment, STORED_IMAGE, manifest->image.hex);
    for (size_t i = 0; i < manifest->layer_count; i++)
        add_bundle(shipment, STORED_LAYER, manifest->layers[i].hex);
    if (ship(shipment, err) < 0 || s3_put(cluster->s3, name, file, err) < 0)
        return -1;
    pin_saw(cluster, id);
    return 0;
}

int publish(struct cluster *cluster, enum stored_kind kind, const char *digest, struct error *err)
{
    AUTO(shipment_clear)
    struct shipment shipment = { .cluster = cluster,
                                 .objects = digest_set_new(),
                                 .pieces = g_array_new(FALSE, FALSE, sizeof(struct piece)) };

    PIN_SCOPE(cluster);
    pin_note(kind, digest);
    if (pin_take(cluster, NULL, err) < 0)
        return -1;
    if (pin_has_seen(cluster, digest))
        return 0;
    if (kind == STORED_MANIFEST)
        return ship_manifest(&shipment, digest, err);
    add_bundle(&shipment, kind, digest);
    return ship(&shipment, err);
}
