/* Downloads of objects from the bucket. The caller's pin covers their roots. Every call blocks. */
#pragma once

#include "cluster/context.h"
#include "cluster/pack_map.h"

/* Adds to `map` where the objects in the set `digests` are, by the thread's pinned manifests. */
int download_locate(struct cluster *cluster, GHashTable *digests, struct pack_map *map,
                    struct error *err);

struct downloaded {
    struct pack_entry entry;
    const void *data;   /* checked, of entry.size bytes */
    const void *stored; /* its stored form */
};

/* Calls `take` for each object in the set `digests`, from several threads. */
int download_objects(struct cluster *cluster, const struct pack_map *map, GHashTable *digests,
                     int (*take)(const struct downloaded *object, void *data, struct error *err),
                     void *data, struct error *err);
