#include "cluster/reencrypt.h"

#include "cluster/bucket.h"
#include "cluster/pins.h"
#include "cluster/upload.h"
#include "store/chunks.h"
#include "store/manifest.h"

/* How many objects of format 1 are in memory at a time: 32 MiB of chunks, or 64 MiB of blocks. */
enum { GROUP_CHUNKS = 512, GROUP_BLOCKS = 64 };

static GBytes *get_plain(struct cluster *cluster, enum stored_kind kind, const char *digest,
                         struct error *err)
{
    g_autofree char *name = bucket_name(kind, digest);

    if (digest_is_valid(digest))
        return s3_get(cluster->s3, name, OBJECT_MAX_BYTES, err);
    error_set(err, ERROR_DAMAGED, "a digest is malformed");
    return NULL;
}

/* Format 1 has a file for each object. Its root names it, so a missing one is damage. */
static GBytes *get_object(struct cluster *cluster, const char *digest, struct error *err)
{
    g_autoptr(GBytes) bytes = get_plain(cluster, STORED_OBJECT, digest, err);

    if (!bytes && err->kind == ERROR_NOT_FOUND)
        error_as(err, ERROR_DAMAGED);
    if (!bytes ||
        strcmp(digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)).hex, digest) == 0)
        return TAKE(bytes);
    error_set(err, ERROR_DAMAGED, "objects/%s in S3 does not match its digest", digest);
    return NULL;
}

struct group {
    struct cluster *cluster;
    GArray *items; /* of struct upload_item, each of which owns its `source`, a GBytes */
};

static void item_clear(void *data)
{
    g_bytes_unref((GBytes *)((struct upload_item *)data)->source);
}

static int fetch_item(int index, void *data, struct error *err)
{
    const struct group *group = data;
    struct upload_item *item = &g_array_index(group->items, struct upload_item, index);
    GBytes *bytes = get_object(group->cluster, item->digest.hex, err);

    if (!bytes)
        return -1;
    item->source = bytes;
    item->size = (uint32_t)g_bytes_get_size(bytes);
    return 0;
}

static GBytes *encode_item(const struct upload_item *item, const void *data, struct error *err)
{
    (void)data;
    (void)err;
    return pack_encode(g_bytes_get_data((GBytes *)item->source, NULL), item->size);
}

/* Puts the objects in the set `digests` in packs, and stores `record` with their map. */
static int repack(struct cluster *cluster, GHashTable *digests, guint group_size,
                  const char *folder, const char *digest, json_t *record, struct error *err)
{
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct upload_item));
    struct group group = { cluster, items };
    GHashTableIter each;
    void *next;

    PIN_SCOPE(cluster);
    g_array_set_clear_func(items, item_clear);
    if (upload_find_shared(cluster, digests, &map, err) < 0)
        return -1;
    g_hash_table_iter_init(&each, digests);
    for (bool more = true; more; g_array_set_size(items, 0)) {
        while (items->len < group_size && (more = g_hash_table_iter_next(&each, &next, NULL)))
            if (!g_hash_table_contains(map.locations, next))
                g_array_append_vals(items,
                                    &(struct upload_item){ .digest = digest_from_text(next) }, 1);
        if (cluster_refuse_ending(cluster, err) < 0 ||
            s3_in_parallel((int)items->len, S3_SMALL_CALLS, fetch_item, &group, err) < 0 ||
            upload_objects(cluster, items, (struct upload_source){ encode_item, NULL }, &map, err) <
                0)
            return -1;
    }
    return upload_record(cluster, folder, digest, record, &map, err);
}

static int encrypt_memory(struct cluster *cluster, const char *id,
                          const struct manifest_memory *memory, struct error *err)
{
    g_autoptr(GHashTable) digests = digest_set_new();
    g_autoptr(GBytes) index = get_object(cluster, memory->index.hex, err);
    AUTO_JSON *record = json_object();

    g_hash_table_add(digests, g_strdup(memory->index.hex));
    g_hash_table_add(digests, g_strdup(memory->devices.hex));
    if (chunks_list_index(index, digests, err) < 0)
        return -1;
    return repack(cluster, digests, GROUP_CHUNKS, BUCKET_MAPS, id, record, err);
}

static int encrypt_manifest(struct cluster *cluster, const char *id, GBytes *file,
                            struct error *err)
{
    if (bucket_check_manifest(cluster, id, file, err) < 0)
        return -1;

    AUTO(manifest_freep)
    struct manifest *manifest =
        manifest_parse(g_bytes_get_data(file, NULL), g_bytes_get_size(file), err);
    if (!manifest ||
        (manifest_has_memory(manifest) && encrypt_memory(cluster, id, &manifest->memory, err) < 0))
        return -1;
    return bucket_put(cluster, store_folder_name(STORED_MANIFEST), id, file, err);
}

/* Format 1 has sealed the index, but under a name that is the blob's digest. */
static int encrypt_blob(struct cluster *cluster, enum stored_kind kind, const char *digest,
                        GBytes *sealed, struct error *err)
{
    const struct identity *identity = keyring_identity(cluster->keyring);
    g_autofree char *name = bucket_name(kind, digest);
    g_autoptr(GHashTable) digests = digest_set_new();
    AUTO_JSON *index = keys_unseal_json(identity->current, name, sealed, err);
    const json_t *block;
    size_t i;

    if (!index && identity->previous)
        index = keys_unseal_json(identity->previous, name, sealed, err);
    if (!index)
        return error_wrap(err, "in S3");
    json_array_foreach (json_object_get(index, "blocks"), i, block)
        g_hash_table_add(digests, g_strdup(json_get_text(block, "digest")));
    return repack(cluster, digests, GROUP_BLOCKS, store_folder_name(kind), digest, index, err);
}

/* After a failure, sees whether another node has done the work and deleted the old form. */
static int unless_done(struct cluster *cluster, const char *folder, const char *digest,
                       struct error *err)
{
    struct error ignored;
    bool lacks_data = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED;

    return lacks_data && bucket_has(cluster, folder, digest, &ignored) > 0 ? 0 : -1;
}

/* Asks S3 only if need be, since the request shows the root's digest to whoever reads S3's logs. */
static GBytes *get_plain_root(struct cluster *cluster, enum stored_kind kind, const char *digest,
                              struct error *err)
{
    int possible = bucket_may_have_plaintext(cluster, err);

    if (possible == 0)
        error_set(err, ERROR_NOT_FOUND, "the bucket has no plaintext");
    return possible > 0 ? get_plain(cluster, kind, digest, err) : NULL;
}

/* ERROR_NOT_FOUND if the root exists in neither form. */
static int encrypt_plain(struct cluster *cluster, enum stored_kind kind, const char *digest,
                         struct error *err)
{
    g_autoptr(GBytes) file = get_plain_root(cluster, kind, digest, err);

    if (file && (kind == STORED_MANIFEST ? encrypt_manifest(cluster, digest, file, err)
                                         : encrypt_blob(cluster, kind, digest, file, err)) == 0)
        return 0;
    return unless_done(cluster, store_folder_name(kind), digest, err);
}

bool reencrypt_missing(struct cluster *cluster, enum stored_kind kind, const char *digest,
                       struct error *err)
{
    struct error why;

    if (err->kind != ERROR_NOT_FOUND)
        return false;
    if (encrypt_plain(cluster, kind, digest, &why) == 0)
        return true;
    if (why.kind != ERROR_NOT_FOUND)
        *err = why;
    return false;
}

/* A record that has lost a pack must not replace the good one that a writer is just storing. */
static int check_packs(struct cluster *cluster, const char *folder, const char *digest,
                       GBytes *plain, struct error *err)
{
    AUTO_JSON *record =
        json_decode_object(g_bytes_get_data(plain, NULL), g_bytes_get_size(plain), err);
    AUTO(pack_map_clear) struct pack_map map = pack_map_new();

    PIN_SCOPE(cluster);
    if (!record || pack_map_read(&map, json_object_get(record, "packs"), NULL, err) < 0)
        return -1;

    int missing = upload_check_packs(cluster, &map, err);
    if (missing <= 0)
        return missing;
    return error_set(err, ERROR_DAMAGED, "S3 lacks %d of the packs of %s/%s", missing, folder,
                     digest);
}

/* Returns 1 once the record is under the current key, and 0 if it is under neither key. */
static int move_record(struct cluster *cluster, const char *folder, const char *digest,
                       struct error *err)
{
    bool has_packs = strcmp(folder, store_folder_name(STORED_MANIFEST)) != 0;
    int there = bucket_has(cluster, folder, digest, err);

    if (there != 0 || !keyring_identity(cluster->keyring)->previous)
        return there;

    g_autoptr(GBytes) plain = bucket_get(cluster, folder, digest, err);
    if (!plain)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (has_packs && check_packs(cluster, folder, digest, plain, err) < 0)
        return unless_done(cluster, folder, digest, err) < 0 ? -1 : 1;
    return bucket_put(cluster, folder, digest, plain, err) < 0 ? -1 : 1;
}

int reencrypt_root(struct cluster *cluster, enum stored_kind kind, const char *digest,
                   struct error *err)
{
    /* The key may have changed between the writes of a map and of its manifest. */
    if (kind == STORED_MANIFEST && move_record(cluster, BUCKET_MAPS, digest, err) < 0)
        return -1;

    int there = move_record(cluster, store_folder_name(kind), digest, err);
    if (there != 0)
        return MIN(there, 0);
    return encrypt_plain(cluster, kind, digest, err) == 0 || err->kind == ERROR_NOT_FOUND ? 0 : -1;
}
