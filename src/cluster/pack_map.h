/*
 * A pack map says where in the bucket's packs the objects of one manifest or blob are. Its JSON is
 * [{name, bytes, table}], where `table` has, in base64, the entries that the map uses of that pack.
 */
#pragma once

#include "base/json.h"
#include "store/pack_index.h"

struct pack_map {
    GHashTable *locations;  /* from an object's digest to its struct pack_location */
    GHashTable *pack_bytes; /* from a pack's name to the stored size of all its objects */
};

struct pack_map pack_map_new(void);
void pack_map_clear(struct pack_map *map);

/* An object that the map has already keeps its location. */
void pack_map_add(struct pack_map *map, const struct pack_location *location, uint64_t pack_bytes);

/* Removes the packs in the set `names`, and their objects. */
void pack_map_drop(struct pack_map *map, GHashTable *names);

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
