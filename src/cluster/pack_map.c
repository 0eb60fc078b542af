#include "cluster/pack_map.h"

#include "base/lock.h"
#include "store/store.h"

enum { SPARSE_SHARE = 4, SMALL_BYTES = 256 * 1024, CACHE_BYTES = 16 * 1024 * 1024 };

struct digest pack_name(const char *key)
{
    return digest_of(key, strlen(key));
}

EVP_CIPHER_CTX *pack_cipher(const char *key)
{
    uint8_t bytes[CIPHER_KEY_BYTES];

    digest_to_bytes(key, bytes);
    return cipher_new(bytes);
}

struct pack_map pack_map_new(void)
{
    return (struct pack_map){
        .locations = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
        .pack_bytes = digest_set_new(),
    };
}

void pack_map_clear(struct pack_map *map)
{
    g_hash_table_unref(map->locations);
    g_hash_table_unref(map->pack_bytes);
}

static uint64_t bytes_in(GHashTable *sizes, const char *key)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(sizes, key));
}

void pack_map_add(struct pack_map *map, const struct pack_location *location, uint64_t pack_bytes)
{
    if (g_hash_table_contains(map->locations, location->entry.digest.hex))
        return;

    struct pack_location *copy = g_memdup2(location, sizeof(*location));
    g_hash_table_insert(map->locations, copy->entry.digest.hex, copy);
    g_hash_table_insert(map->pack_bytes, g_strdup(copy->pack.hex), GSIZE_TO_POINTER(pack_bytes));
}

void pack_map_drop(struct pack_map *map, GHashTable *keys)
{
    GHashTableIter each;
    void *item;

    for (g_hash_table_iter_init(&each, map->locations); g_hash_table_iter_next(&each, NULL, &item);)
        if (g_hash_table_contains(keys, ((const struct pack_location *)item)->pack.hex))
            g_hash_table_iter_remove(&each);
    for (g_hash_table_iter_init(&each, keys); g_hash_table_iter_next(&each, &item, NULL);)
        g_hash_table_remove(map->pack_bytes, item);
}

void pack_map_drop_sparse(struct pack_map *map)
{
    g_autoptr(GHashTable) used = digest_set_new(); /* with the bytes used of each pack */
    GHashTableIter each;
    void *item;

    for (g_hash_table_iter_init(&each, map->locations);
         g_hash_table_iter_next(&each, NULL, &item);) {
        const struct pack_location *location = item;
        uint64_t bytes =
            bytes_in(used, location->pack.hex) + location->entry.length + CIPHER_TAG_BYTES;

        g_hash_table_insert(used, g_strdup(location->pack.hex), GSIZE_TO_POINTER(bytes));
    }
    for (g_hash_table_iter_init(&each, used); g_hash_table_iter_next(&each, &item, NULL);) {
        uint64_t part = bytes_in(used, item);
        uint64_t whole = bytes_in(map->pack_bytes, item);

        if (part >= whole || part >= MAX(whole / SPARSE_SHARE, SMALL_BYTES))
            g_hash_table_iter_remove(&each);
    }
    pack_map_drop(map, used);
}

static void table_free(void *table)
{
    writer_clear(table);
    g_free(table);
}

json_t *pack_map_to_json(const struct pack_map *map)
{
    g_autoptr(GHashTable) tables = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, table_free);
    json_t *packs = json_array();
    GHashTableIter each;
    void *key;
    void *item;

    for (g_hash_table_iter_init(&each, map->locations);
         g_hash_table_iter_next(&each, NULL, &item);) {
        struct pack_location *location = item;

        if (!g_hash_table_contains(tables, location->pack.hex))
            g_hash_table_insert(tables, location->pack.hex, g_new0(struct writer, 1));
        pack_put_entry(g_hash_table_lookup(tables, location->pack.hex), &location->entry);
    }
    for (g_hash_table_iter_init(&each, tables); g_hash_table_iter_next(&each, &key, &item);) {
        const struct writer *table = item;
        g_autofree char *text = g_base64_encode(table->data, table->size);

        json_array_append_new(packs,
                              json_pack("{s:s, s:I, s:s}", "key", key, "bytes",
                                        (json_int_t)bytes_in(map->pack_bytes, key), "table", text));
    }
    return packs;
}

static bool read_pack(struct pack_map *map, const json_t *pack, GHashTable *wanted)
{
    const char *key = json_get_text(pack, "key");
    const char *text = json_get_text(pack, "table");
    int64_t pack_bytes = json_get_int(pack, "bytes");

    if (!digest_is_valid(key) || !text)
        return false;

    struct pack_location location = { .pack = digest_from_text(key) };
    struct reader table = { 0 };
    g_autofree uint8_t *bytes = g_base64_decode(text, &table.size);
    for (table.data = bytes; table.size > 0;) {
        if (!pack_get_entry(&table, &location.entry) ||
            (int64_t)pack_entry_end(&location.entry) > pack_bytes)
            return false;
        if (!wanted || g_hash_table_contains(wanted, location.entry.digest.hex))
            pack_map_add(map, &location, (uint64_t)pack_bytes);
    }
    return true;
}

int pack_map_read(struct pack_map *map, const json_t *value, GHashTable *wanted, struct error *err)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_pack(map, json_array_get(value, i), wanted))
            return error_set(err, ERROR_DAMAGED, "its map is malformed at pack %zu", i);
    return 0;
}

struct map_cache {
    GMutex lock;
    json_t *maps; /* the latest first */
};

struct map_cache *map_cache_new(void)
{
    struct map_cache *cache = g_new0(struct map_cache, 1);

    cache->maps = json_array();
    return cache;
}

void map_cache_free(struct map_cache *cache)
{
    json_decref(cache->maps);
    g_free(cache);
}

static size_t memory_of(const json_t *value)
{
    const size_t overhead = 1024;
    size_t bytes = overhead;

    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += overhead + json_string_length(json_object_get(json_array_get(value, i), "table"));
    return bytes;
}

void map_cache_add(struct map_cache *cache, json_t *value)
{
    json_t *kept = json_pack("[O]", value);
    size_t bytes = memory_of(value);

    LOCKED(&cache->lock);
    for (size_t i = 0; i < json_array_size(cache->maps); i++) {
        json_t *other = json_array_get(cache->maps, i);

        if (!json_equal(other, value) && (bytes += memory_of(other)) <= CACHE_BYTES)
            json_array_append(kept, other);
    }
    json_decref(cache->maps);
    cache->maps = kept;
}

static json_t *list_maps(struct map_cache *cache)
{
    LOCKED(&cache->lock);
    return json_incref(cache->maps);
}

void map_cache_find(struct map_cache *cache, GHashTable *wanted, struct pack_map *map)
{
    AUTO_JSON *maps = list_maps(cache);
    struct error ignored; /* the objects are uploaded again */

    for (size_t i = 0; i < json_array_size(maps); i++)
        pack_map_read(map, json_array_get(maps, i), wanted, &ignored);
}
