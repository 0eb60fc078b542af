#include "cluster/publish.h"

#include "base/file.h"
#include "cluster/blobs.h"
#include "cluster/bucket.h"
#include "cluster/pins.h"
#include "store/manifest.h"

struct blob {
    enum stored_kind kind;
    const char *digest;
    json_t *index; /* NULL if the whole blob is known to be in the bucket */
    bool is_new;
};

/* An object to upload. Its bytes are a block of `blob`, or in the store if `blob` is NULL. */
struct piece {
    const char *digest;
    const struct blob *blob;
    const json_t *block;
};

struct upload {
    struct cluster *cluster;
    struct blob blobs[MANIFEST_MAX_LAYERS + 1];
    size_t blob_count;
    GHashTable *objects; /* of the store */
    GArray *pieces;
};

static void upload_clear(struct upload *upload)
{
    for (size_t i = 0; i < upload->blob_count; i++)
        json_decref(upload->blobs[i].index);
    g_hash_table_unref(upload->objects);
    g_array_unref(upload->pieces);
}

static void add_blob(struct upload *upload, enum stored_kind kind, const char *digest)
{
    pin_note(kind, digest);
    upload->blobs[upload->blob_count++] = (struct blob){ .kind = kind, .digest = digest };
}

/* An index in the bucket spares the hashing, but does not prove that its blocks are there. */
static int find_index(struct cluster *cluster, struct blob *blob, struct error *err)
{
    if (pin_has_seen(cluster, blob->digest))
        return 0;
    blob->index = blob_get_index(cluster, blob->kind, blob->digest, err);
    blob->is_new = !blob->index && (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED);
    if (blob->is_new)
        blob->index = blob_make_index(cluster, blob->kind, blob->digest, err);
    return blob->index ? 0 : -1;
}

static void add_piece(struct upload *upload, GHashTable *pinned, struct piece piece)
{
    if (g_hash_table_add(pinned, (char *)piece.digest))
        g_array_append_val(upload->pieces, piece);
}

/* Pins every object, and leaves in `pieces` those that the bucket may lack. */
static int pin_pieces(struct upload *upload, struct error *err)
{
    g_autoptr(GHashTable) pinned = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter each;
    void *digest;

    g_hash_table_iter_init(&each, upload->objects);
    while (g_hash_table_iter_next(&each, &digest, NULL))
        add_piece(upload, pinned, (struct piece){ .digest = digest });
    for (const struct blob *blob = upload->blobs; blob < upload->blobs + upload->blob_count;
         blob++) {
        const json_t *blocks = json_object_get(blob->index, "blocks");

        for (size_t i = 0; i < json_array_size(blocks); i++) {
            const json_t *block = json_array_get(blocks, i);
            add_piece(upload, pinned,
                      (struct piece){ json_get_text(block, "digest"), blob, block });
        }
    }
    if (pin_take(upload->cluster, g_hash_table_size(pinned) ? pinned : NULL, err) < 0)
        return -1;
    for (guint i = upload->pieces->len; i > 0; i--)
        if (pin_has_seen(upload->cluster,
                         g_array_index(upload->pieces, struct piece, i - 1).digest))
            g_array_remove_index_fast(upload->pieces, i - 1);
    return 0;
}

static GBytes *read_piece(struct cluster *cluster, const struct piece *piece, struct error *err)
{
    const struct blob *blob = piece->blob;

    if (!blob)
        return store_get_cached(cluster->artifacts->store, piece->digest, err);

    g_autoptr(GBytes) bytes =
        blob_read_block(cluster, blob->kind, blob->digest, blob->index, piece->block, err);
    if (!bytes || strcmp(digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)).hex,
                         piece->digest) == 0)
        return TAKE(bytes);
    error_set(err, ERROR_DAMAGED, "%s/%s does not match its index", store_folder_name(blob->kind),
              blob->digest);
    return NULL;
}

static int send_piece(int index, void *data, struct error *err)
{
    const struct upload *upload = data;
    const struct piece *piece = &g_array_index(upload->pieces, struct piece, index);
    g_autofree char *name = bucket_name(STORED_OBJECT, piece->digest);
    int there = s3_has(upload->cluster->s3, name, err);

    if (there != 0)
        return there;

    g_autoptr(GBytes) bytes = read_piece(upload->cluster, piece, err);
    return bytes ? s3_put(upload->cluster->s3, name, bytes, err) : -1;
}

static int upload_parts(struct upload *upload, struct error *err)
{
    struct cluster *cluster = upload->cluster;

    if (pin_take(cluster, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < upload->blob_count; i++)
        if (find_index(cluster, &upload->blobs[i], err) < 0)
            return -1;
    if (pin_pieces(upload, err) < 0 ||
        s3_in_parallel((int)upload->pieces->len, send_piece, upload, err) < 0)
        return -1;
    for (guint i = 0; i < upload->pieces->len; i++)
        pin_saw(cluster, g_array_index(upload->pieces, struct piece, i).digest);

    for (const struct blob *blob = upload->blobs; blob < upload->blobs + upload->blob_count;
         blob++) {
        if (blob->is_new && blob_put_index(cluster, blob->kind, blob->digest, blob->index, err) < 0)
            return -1;
        pin_saw(cluster, blob->digest);
    }
    return 0;
}

static int upload_manifest(struct upload *upload, const char *id, struct error *err)
{
    struct cluster *cluster = upload->cluster;
    struct store *store = cluster->artifacts->store;
    AUTO(manifest_freep) struct manifest *manifest = manifest_get(store, id, NULL, err);
    g_autoptr(GBytes) file =
        manifest ? file_read(store->home->manifests, id, MANIFEST_MAX_BYTES, err) : NULL;
    g_autofree char *name = bucket_name(STORED_MANIFEST, id);

    if (!file || manifest_list_objects(store, manifest, upload->objects, err) < 0)
        return -1;
    add_blob(upload, STORED_IMAGE, manifest->image.hex);
    for (size_t i = 0; i < manifest->layer_count; i++)
        add_blob(upload, STORED_LAYER, manifest->layers[i].hex);
    if (upload_parts(upload, err) < 0 || s3_put(cluster->s3, name, file, err) < 0)
        return -1;
    pin_saw(cluster, id);
    return 0;
}

int publish(struct cluster *cluster, enum stored_kind kind, const char *digest, struct error *err)
{
    AUTO(upload_clear)
    struct upload upload = { .cluster = cluster,
                             .objects = digest_set_new(),
                             .pieces = g_array_new(FALSE, FALSE, sizeof(struct piece)) };

    PIN_SCOPE(cluster);
    pin_note(kind, digest);
    if (pin_take(cluster, NULL, err) < 0)
        return -1;
    if (pin_has_seen(cluster, digest))
        return 0;
    if (kind == STORED_MANIFEST)
        return upload_manifest(&upload, digest, err);
    add_blob(&upload, kind, digest);
    return upload_parts(&upload, err);
}
