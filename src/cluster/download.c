#include "cluster/download.h"

#include "cluster/bucket.h"
#include "cluster/pins.h"
#include "cluster/reencrypt.h"

/* Objects that are this close share a request, up to the size of a range. */
enum { GAP_BYTES = 128 * 1024, RANGE_BYTES = 4 * 1024 * 1024 };

/* Returns the map's JSON, borrowed from the thread's pin. */
static json_t *map_of(struct cluster *cluster, const char *manifest, struct error *err)
{
    json_t *known = pin_maps();

    if (!json_object_get(known, manifest)) {
        AUTO_JSON *record = bucket_get_json(cluster, BUCKET_MAPS, manifest, err);

        if (!record && reencrypt_missing(cluster, STORED_MANIFEST, manifest, err))
            record = bucket_get_json(cluster, BUCKET_MAPS, manifest, err);

        json_t *packs = json_object_get(record, "packs");
        if (!record)
            return NULL;
        json_object_set_new(known, manifest, packs ? json_incref(packs) : json_array());
        map_cache_add(cluster->map_cache, json_object_get(known, manifest));
    }
    return json_object_get(known, manifest);
}

int download_locate(struct cluster *cluster, GHashTable *digests, struct pack_map *map,
                    struct error *err)
{
    const json_t *manifests = pin_manifests();

    for (size_t i = json_array_size(manifests);
         i > 0 && g_hash_table_size(map->locations) < g_hash_table_size(digests); i--) {
        const json_t *value =
            map_of(cluster, json_string_value(json_array_get(manifests, i - 1)), err);

        if (value ? pack_map_read(map, value, digests, err) < 0 : err->kind != ERROR_NOT_FOUND)
            return -1;
    }
    return 0;
}

struct download {
    struct cluster *cluster;
    GArray *locations; /* by pack and offset */
    GArray *starts;    /* of each request in `locations`, and then the end of the last */
    int (*take)(const struct downloaded *object, void *data, struct error *err);
    void *data;
};

static int take_object(const struct download *download, EVP_CIPHER_CTX *cipher, const char *path,
                       const struct pack_entry *entry, const uint8_t *encrypted, struct error *err)
{
    g_autofree void *stored = g_malloc(entry->length + 1);
    g_autofree void *expanded = entry->length < entry->size ? g_malloc(entry->size) : NULL;
    void *plain = expanded ? expanded : stored;

    if (!cipher_decrypt(cipher, entry->offset, encrypted, entry->length, encrypted + entry->length,
                        stored) ||
        !pack_decode(entry, stored, plain))
        return error_set(err, ERROR_DAMAGED, "%s in S3 is damaged at offset %u", path,
                         entry->offset);
    return download->take(&(struct downloaded){ *entry, plain, stored }, download->data, err);
}

static int get_range(int index, void *data, struct error *err)
{
    const struct download *download = data;
    const guint *starts = &g_array_index(download->starts, guint, index);
    const struct pack_location *first =
        &g_array_index(download->locations, struct pack_location, starts[0]);
    const struct pack_location *end = first + (starts[1] - starts[0]);
    size_t size = 0;

    for (const struct pack_location *each = first; each < end; each++)
        size = MAX(size, pack_entry_end(&each->entry) - first->entry.offset);

    g_autofree char *path = g_strconcat(BUCKET_PACKS "/", pack_name(first->pack.hex).hex, NULL);
    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = pack_cipher(first->pack.hex);
    g_autoptr(GBytes) range =
        s3_get_range(download->cluster->s3, path, first->entry.offset, size, err);
    for (const struct pack_location *each = first; range && each < end; each++) {
        const uint8_t *start = g_bytes_get_data(range, NULL);

        if (take_object(download, cipher, path, &each->entry,
                        start + (each->entry.offset - first->entry.offset), err) < 0)
            return -1;
    }
    return range ? 0 : -1;
}

/* Whether `next` can join the request that runs from `first` to the location before `next`. */
static bool continues(const struct pack_location *first, const struct pack_location *next)
{
    const struct pack_entry *last = &next[-1].entry;

    return strcmp(next->pack.hex, first->pack.hex) == 0 &&
           next->entry.offset <= pack_entry_end(last) + GAP_BYTES &&
           pack_entry_end(&next->entry) - first->entry.offset <= RANGE_BYTES;
}

int download_objects(struct cluster *cluster, const struct pack_map *map, GHashTable *digests,
                     int (*take)(const struct downloaded *object, void *data, struct error *err),
                     void *data, struct error *err)
{
    g_autoptr(GArray) locations = g_array_new(FALSE, FALSE, sizeof(struct pack_location));
    g_autoptr(GArray) starts = g_array_new(FALSE, FALSE, sizeof(guint));
    const struct pack_location *first = NULL;
    GHashTableIter each;
    void *digest;

    for (g_hash_table_iter_init(&each, digests); g_hash_table_iter_next(&each, &digest, NULL);) {
        const struct pack_location *location = g_hash_table_lookup(map->locations, digest);

        if (!location)
            return error_set(err, ERROR_NOT_FOUND, "no map in S3 has the object %s",
                             (char *)digest);
        g_array_append_vals(locations, location, 1);
    }
    g_array_sort(locations, pack_location_compare);
    for (guint i = 0; i < locations->len; i++) {
        const struct pack_location *next = &g_array_index(locations, struct pack_location, i);

        if (!first || !continues(first, next)) {
            first = next;
            g_array_append_val(starts, i);
        }
    }
    g_array_append_val(starts, locations->len);
    return s3_in_parallel((int)starts->len - 1, S3_SMALL_CALLS, get_range,
                          &(struct download){ cluster, locations, starts, take, data }, err);
}
