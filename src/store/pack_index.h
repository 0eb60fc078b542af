/*
 * The pack index says where each object is, and how many manifests use it. It is only derived from
 * the packs and the manifests. So it is not synced, and whatever it lacks after a crash, or after
 * its removal, is read from those files again. Any thread may call, and no lookup waits for a
 * change.
 */
#pragma once

#include "store/pack.h"

#define PACK_INDEX_FILE "index.db"

struct pack_index;

struct pack_location {
    struct pack_entry entry;
    struct digest pack; /* the pack's name, which is empty if the store lacks the object */
};

/* Orders two struct pack_location by pack and offset, for g_array_sort. */
int pack_location_compare(const void *a, const void *b);

/* Borrows `home_dir`. Replaces a damaged index with an empty one, and refuses a newer format. */
struct pack_index *pack_index_open(int home_dir, struct error *err);
void pack_index_close(struct pack_index *index);

/* Fills in `count` locations, of which the caller has set entry.digest. */
int pack_index_find(struct pack_index *index, struct pack_location *locations, size_t count,
                    struct error *err);

/*
 * Adds a pack, which must be on disk, with its array of struct pack_entry. An object that already
 * has a location keeps it, unless its digest is in the set `replacing`.
 */
int pack_index_add_pack(struct pack_index *index, const char *name, const GArray *entries,
                        GHashTable *replacing, struct error *err);

/* Adds to the set `names` all packs, or only those with space that no object has any more. */
int pack_index_list_packs(struct pack_index *index, bool untrimmed, GHashTable *names,
                          struct error *err);

/*
 * Returns the entries that a pack still has, by offset. Once the rest is freed, pass `*version` to
 * pack_index_note_trimmed, which forgets a pack that has no entries.
 */
GArray *pack_index_list_entries(struct pack_index *index, const char *name, int64_t *version,
                                struct error *err);
int pack_index_note_trimmed(struct pack_index *index, const char *name, int64_t version,
                            struct error *err);

/* Counts a manifest as a user of two sets of digests. The store need not have those objects. */
int pack_index_add_manifest(struct pack_index *index, const char *id, GHashTable *objects,
                            GHashTable *layers, struct error *err);
int pack_index_remove_manifest(struct pack_index *index, const char *id, struct error *err);

/* Adds to the set `ids` the manifests that are counted. */
int pack_index_list_manifests(struct pack_index *index, GHashTable *ids, struct error *err);

/* Adds to the set `layers` those that a counted manifest uses, unless it is in the set `except`. */
int pack_index_list_layers(struct pack_index *index, GHashTable *except, GHashTable *layers,
                           struct error *err);

/*
 * Returns an array of struct pack_location: some of the objects that no manifest uses. `*cursor`
 * starts at 0, and the array is empty at the end.
 */
GArray *pack_index_list_unused(struct pack_index *index, int64_t *cursor, struct error *err);

/* Forgets each of these objects, if it is still at that location and unused. */
int pack_index_remove_objects(struct pack_index *index, const GArray *locations, struct error *err);

/* Adds to `*bytes` the stored size of the objects that only the manifests in the set `ids` use. */
int pack_index_measure_own(struct pack_index *index, GHashTable *ids, uint64_t *bytes,
                           struct error *err);
