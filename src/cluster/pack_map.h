/*
 * A pack map says where in the bucket's packs the objects of one manifest or blob are. Its JSON is
 * [{key, bytes, table}], where `table` has, in base64, the entries that the map uses of that pack.
 *
 * Each pack has a random key of its own, which only maps contain. So a new cluster key changes the
 * maps, and no pack. Here a pack is known by its key, and in the bucket by the digest of that key.
 * Each object's stored form is encrypted by itself, with its offset as the nonce, and is followed
 * by its tag, which an entry's length leaves out. A pack in the bucket has no table.
 */
#pragma once

#include "base/json.h"
#include "cluster/cipher.h"
#include "store/pack_index.h"

struct pack_map {
    GHashTable *locations;  /* from an object's digest to its struct pack_location */
    GHashTable *pack_bytes; /* from a pack's key to its size */
};

/* The name in the bucket, and the cipher, of the pack with this key. */
struct digest pack_name(const char *key);
EVP_CIPHER_CTX *pack_cipher(const char *key);

/* The offset that follows an object's tag. */
static inline uint64_t pack_entry_end(const struct pack_entry *entry)
{
    return (uint64_t)entry->offset + entry->length + CIPHER_TAG_BYTES;
}

struct pack_map pack_map_new(void);
void pack_map_clear(struct pack_map *map);

/* An object that the map has already keeps its location. */
void pack_map_add(struct pack_map *map, const struct pack_location *location, uint64_t pack_bytes);

/* Removes the packs in the set `keys`, and their objects. */
void pack_map_drop(struct pack_map *map, GHashTable *keys);

/*
 * Removes the packs of which the map uses little. Each pack costs requests, and stays in the bucket
 * whole for as long as any map names it.
 */
void pack_map_drop_sparse(struct pack_map *map);

json_t *pack_map_to_json(const struct pack_map *map);

/* Adds the objects of `value` that are in the set `wanted`, or all if `wanted` is NULL. */
int pack_map_read(struct pack_map *map, const json_t *value, GHashTable *wanted, struct error *err);

/*
 * The maps that this node has read or written last, from which it learns what it need not upload.
 * Their packs may have been deleted since. Any thread may call.
 */
struct map_cache *map_cache_new(void);
void map_cache_free(struct map_cache *cache);

/* Takes a reference to `value`, which must not change afterwards. */
void map_cache_add(struct map_cache *cache, json_t *value);

/* Adds to `map` the latest known location of each object in the set `wanted`. */
void map_cache_find(struct map_cache *cache, GHashTable *wanted, struct pack_map *map);
