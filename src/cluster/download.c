#include "cluster/download.h"

#include "cluster/bucket.h"
#include "cluster/pins.h"

/* Objects that are this close share a request, up to the size of a range. */
enum { GAP_BYTES = 128 * 1024, RANGE_BYTES = 4 * 1024 * 1024 };

/* Returns the map's JSON, borrowed from the thread's pin. */
static json_t *map_of(struct cluster *cluster, const char *manifest, struct error *err)
{
    json_t *known = pin_maps();

    if (!json_object_get(known, manifest)) {
        AUTO_JSON *record = bucket_get_sealed(cluster, BUCKET_MAPS, manifest, err);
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

static int get_loose(const struct download *download, const struct digest *digest,
                     struct error *err)
{
    g_autoptr(GBytes) bytes = bucket_get_object(download->cluster, digest->hex, err);

    if (!bytes)
        return -1;

    const struct downloaded object = {
        .entry = { .digest = *digest, .size = (uint32_t)g_bytes_get_size(bytes) },
        .data = g_bytes_get_data(bytes, NULL),
    };
    return download->take(&object, download->data, err);
}

static int get_range(int index, void *data, struct error *err)
{
    const struct download *download = data;
    const guint *starts = &g_array_index(download->starts, guint, index);
    const struct pack_location *first =
        &g_array_index(download->locations, struct pack_location, starts[0]);
    const struct pack_location *end = first + (starts[1] - starts[0]);
    uint32_t size = 1; /* S3 has no empty ranges, and a table follows the last object */

    if (!first->pack.hex[0])
        return get_loose(download, &first->entry.digest, err);
    for (const struct pack_location *each = first; each < end; each++)
        size = MAX(size, each->entry.offset + each->entry.length - first->entry.offset);

    g_autofree char *name = g_strconcat(BUCKET_PACKS "/", first->pack.hex, NULL);
    g_autoptr(GBytes) range =
        s3_get_range(download->cluster->s3, name, first->entry.offset, size, err);
    for (const struct pack_location *each = first; range && each < end; each++) {
        const uint8_t *start = g_bytes_get_data(range, NULL);
        g_autofree void *plain = g_malloc(each->entry.size);
        const struct downloaded object = { each->entry, plain,
                                           start + (each->entry.offset - first->entry.offset) };

        if (!pack_decode(&each->entry, object.stored, plain))
            return error_set(err, ERROR_DAMAGED, "object %s in %s in S3 does not match its digest",
                             each->entry.digest.hex, name);
        if (download->take(&object, download->data, err) < 0)
            return -1;
    }
    return range ? 0 : -1;
}

/* Whether `next` can join the request that runs from `first` to the location before `next`. */
static bool continues(const struct pack_location *first, const struct pack_location *next)
{
    const struct pack_entry *last = &next[-1].entry;

    return next->pack.hex[0] && strcmp(next->pack.hex, first->pack.hex) == 0 &&
           next->entry.offset <= (uint64_t)last->offset + last->length + GAP_BYTES &&
           next->entry.offset + next->entry.length - first->entry.offset <= RANGE_BYTES;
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
        const struct pack_location loose = { .entry.digest = digest_from_text(digest) };
        const struct pack_location *packed = g_hash_table_lookup(map->locations, digest);

        g_array_append_vals(locations, packed ? packed : &loose, 1);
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
