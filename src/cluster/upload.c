#include "cluster/upload.h"

#include "base/lock.h"
#include "base/text.h"
#include "cluster/bucket.h"
#include "cluster/pins.h"

/* Before compression. A pack is built in memory. */
enum { PACK_BYTES = 32 * 1024 * 1024 };

struct check {
    struct cluster *cluster;
    GPtrArray *keys;
    GMutex lock; /* guards `missing` */
    GHashTable *missing;
};

static int check_pack(int index, void *data, struct error *err)
{
    struct check *check = data;
    g_autofree char *path =
        g_strconcat(BUCKET_PACKS "/", pack_name(check->keys->pdata[index]).hex, NULL);
    int there = s3_has(check->cluster->s3, path, err);

    LOCKED(&check->lock);
    if (there == 0)
        g_hash_table_add(check->missing, g_strdup(check->keys->pdata[index]));
    return there;
}

int upload_check_packs(struct cluster *cluster, struct pack_map *map, struct error *err)
{
    g_autoptr(GPtrArray) unseen = g_ptr_array_new();
    g_autoptr(GHashTable) missing = digest_set_new();
    struct check check = { .cluster = cluster, .keys = unseen, .missing = missing };
    GHashTableIter each;
    void *key;

    for (g_hash_table_iter_init(&each, map->pack_bytes); g_hash_table_iter_next(&each, &key, NULL);)
        pin_note_pack(key);
    if (pin_take(cluster, err) < 0)
        return -1;
    for (g_hash_table_iter_init(&each, map->pack_bytes); g_hash_table_iter_next(&each, &key, NULL);)
        if (!pin_has_seen(cluster, key))
            g_ptr_array_add(unseen, key);
    if (s3_in_parallel((int)unseen->len, S3_SMALL_CALLS, check_pack, &check, err) < 0)
        return -1;
    for (guint i = 0; i < unseen->len; i++)
        if (!g_hash_table_contains(missing, unseen->pdata[i]))
            pin_saw(cluster, unseen->pdata[i]);
    pack_map_drop(map, missing);
    return (int)g_hash_table_size(missing);
}

int upload_find_shared(struct cluster *cluster, GHashTable *digests, struct pack_map *map,
                       struct error *err)
{
    map_cache_find(cluster->map_cache, digests, map);
    pack_map_drop_sparse(map);
    return upload_check_packs(cluster, map, err) < 0 ? -1 : 0;
}

/* A pack to be made of the items from `first` up to `end`. */
struct plan {
    struct digest key;
    guint first;
    guint end;
};

struct upload {
    struct cluster *cluster;
    const GArray *items;
    const GArray *plans;
    struct upload_source source;
    GMutex lock; /* guards `map` */
    struct pack_map *map;
};

static int send_pack(int index, void *data, struct error *err)
{
    struct upload *upload = data;
    const struct plan *plan = &g_array_index(upload->plans, struct plan, index);
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct pack_entry));
    AUTO(writer_clear) struct writer pack = { 0 };
    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = pack_cipher(plan->key.hex);

    for (guint i = plan->first; i < plan->end; i++) {
        const struct upload_item *item = &g_array_index(upload->items, struct upload_item, i);
        g_autoptr(GBytes) stored = upload->source.read(item, upload->source.data, err);

        if (!stored)
            return -1;

        const struct pack_entry entry = { item->digest, (uint32_t)pack.size,
                                          (uint32_t)g_bytes_get_size(stored), item->size };
        uint8_t *out = writer_extend(&pack, entry.length + CIPHER_TAG_BYTES);
        cipher_encrypt(cipher, entry.offset, g_bytes_get_data(stored, NULL), entry.length, out,
                       out + entry.length);
        g_array_append_val(entries, entry);
    }

    g_autofree char *path = g_strconcat(BUCKET_PACKS "/", pack_name(plan->key.hex).hex, NULL);
    g_autoptr(GBytes) bytes = g_bytes_new_static(pack.data, pack.size);
    if (s3_put(upload->cluster->s3, path, bytes, err) < 0)
        return -1;

    LOCKED(&upload->lock);
    for (guint i = 0; i < entries->len; i++)
        pack_map_add(
            upload->map,
            &(struct pack_location){ g_array_index(entries, struct pack_entry, i), plan->key },
            pack.size);
    return 0;
}

int upload_objects(struct cluster *cluster, const GArray *items, struct upload_source source,
                   struct pack_map *map, struct error *err)
{
    g_autoptr(GArray) plans = g_array_new(FALSE, FALSE, sizeof(struct plan));
    struct upload upload = {
        .cluster = cluster, .items = items, .plans = plans, .source = source, .map = map
    };

    for (guint next = 0; next < items->len;) {
        g_autofree char *key = text_random_hex(BLAKE3_OUT_LEN);
        struct plan plan = { .key = digest_from_text(key), .first = next };

        for (uint64_t bytes = 0; next < items->len && bytes < PACK_BYTES; next++)
            bytes += g_array_index(items, struct upload_item, next).size;
        plan.end = next;
        g_array_append_val(plans, plan);
        pin_note_pack(key);
    }
    if (pin_take(cluster, err) < 0 ||
        s3_in_parallel((int)plans->len, S3_LARGE_CALLS, send_pack, &upload, err) < 0)
        return -1;
    for (guint i = 0; i < plans->len; i++)
        pin_saw(cluster, g_array_index(plans, struct plan, i).key.hex);
    return 0;
}

int upload_record(struct cluster *cluster, const char *folder, const char *digest, json_t *record,
                  const struct pack_map *map, struct error *err)
{
    json_object_set_new(record, "packs", pack_map_to_json(map));

    g_autofree char *text = json_encode(record, JSON_COMPACT);
    g_autoptr(GBytes) plain = g_bytes_new_static(text, strlen(text));
    if (bucket_put(cluster, folder, digest, plain, err) < 0)
        return -1;
    map_cache_add(cluster->map_cache, json_object_get(record, "packs"));
    return 0;
}
