/*
 * Uploads of objects to the bucket, in encrypted packs. The caller has a pin scope.
 * Every call blocks.
 */
#pragma once

#include "cluster/context.h"
#include "cluster/pack_map.h"

/* Pins the packs of `map`, and drops those that the bucket lacks. Returns how many it dropped. */
int upload_check_packs(struct cluster *cluster, struct pack_map *map, struct error *err);

/* Fills `map` with the objects in the set `digests` that are in packs worth sharing, and pins
 * those. */
int upload_find_shared(struct cluster *cluster, GHashTable *digests, struct pack_map *map,
                       struct error *err);

struct upload_item {
    struct digest digest;
    uint32_t size;
    const void *source; /* for `read` */
};

struct upload_source {
    /* Returns an item's stored form, after checking the item. Several threads call at once. */
    GBytes *(*read)(const struct upload_item *item, const void *data, struct error *err);
    const void *data;
};

/* Uploads an array of struct upload_item in new packs, which it pins and adds to `map`. */
int upload_objects(struct cluster *cluster, const GArray *items, struct upload_source source,
                   struct pack_map *map, struct error *err);

/* Stores `record`, with `map` as its member "packs", once all of the map's packs are there. */
int upload_record(struct cluster *cluster, const char *folder, const char *digest, json_t *record,
                  const struct pack_map *map, struct error *err);
