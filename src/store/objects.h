/*
 * Objects in the store's packs: memory chunks, memory indexes and device state. Each read is
 * checked against the object's digest. Any thread may call, and every call blocks.
 */
#pragma once

#include "store/store.h"

/* The end of a pack's name while the pack is being written. */
#define PACK_UNFINISHED ".new"

/*
 * A writer fills new packs with the objects that the store lacks. Create it under STORE_SCOPE,
 * which then pins each object. Several threads may put at once.
 */
struct object_writer;

struct object_writer *object_writer_new(struct store *store);

/* For objects that the store holds already in another form. It is not bound by the limits. */
struct object_writer *object_writer_new_unlimited(struct store *store);

/* Discards whatever is not in a finished pack. */
void object_writer_free(struct object_writer *writer);
DEFINE_CLEANUP(struct object_writer *, object_writer_free)

/* Stores an object, unless the store has an undamaged copy. */
int object_writer_put(struct object_writer *writer, const void *data, size_t size,
                      struct digest *digest, struct error *err);

/*
 * Pins the objects whose entry.digest the caller has set, and reads none of them. Leaves `pack`
 * empty in each that the caller must still put, because it is not known to be stored and whole.
 */
int object_writer_share(struct object_writer *writer, struct pack_location *objects, size_t count,
                        struct error *err);

/* Stores an object that the caller has checked, given its stored form. Replaces any other copy. */
int object_writer_replace(struct object_writer *writer, const struct pack_entry *entry,
                          const void *stored, struct error *err);

/* Whether an object has been put. */
bool object_writer_has(struct object_writer *writer, const char *digest);

/* Makes all that was put durable and readable, and adds the bytes written to `*added`. */
int object_writer_finish(struct object_writer *writer, uint64_t *added, struct error *err);

/* Returns an array with a struct pack_location for each member of the set `digests`. */
GArray *objects_locate(struct store *store, GHashTable *digests, struct error *err);

/*
 * Reads an object into `data`, which has room for `size` bytes, the size that the object must have.
 * `location` is from the pack index, and may be out of date.
 */
int objects_read(struct store *store, const struct pack_location *location, void *data, size_t size,
                 struct error *err);

/* Checks an object, and returns its stored form. */
GBytes *objects_get_stored(struct store *store, const char *digest, struct error *err);

/* Returns an object. In a cluster, objects_get fetches one that is missing or damaged. */
GBytes *objects_get(struct store *store, const char *digest, struct error *err);
GBytes *objects_get_cached(struct store *store, const char *digest, struct error *err);

/* Whether the bytes at exactly this location match their digest. */
bool objects_is_whole(struct store *store, const struct pack_location *location);
