/*
 * Guest memory in the store. Each aligned window of 16 pages is one object, a chunk, which contains
 * the window's pages that are not all zeros. One more object, the index, has a record for each
 * chunk: u32 window, u16 number of its origin or 0, u16 mask of its pages, 32 bytes of digest.
 * Storing and loading block, and use every CPU.
 */
#pragma once

#include "base/json.h"
#include "memory/memory.h"
#include "store/objects.h"

/*
 * Puts `image`, which must not be written again. Sets `*index` to its index's digest, and `*used`
 * to its nonzero pages' size. Does not read the windows that were stored or loaded before. Unless
 * `origins` is NULL, appends to that empty array the origins that the index numbers from 1; see
 * memory/segment.h.
 */
int chunks_store(struct object_writer *writer, const struct memory_image *image,
                 struct digest *index, uint64_t *used, json_t *origins, struct error *err);

/* Checks every chunk that `index` lists, and writes the checked bytes to `image` if not NULL. */
int chunks_load(struct store *store, const char *index, uint64_t memory_bytes,
                struct memory_image *image, struct error *err);

/* As chunks_load, but does not read the chunks that running VMs have. See memory_image_share.
 * `origins` is what chunks_store gave, or NULL to share nothing. */
int chunks_load_sharing(struct store *store, const char *index, const json_t *origins,
                        struct memory_image *image, struct error *err);

/*
 * Adds the digests of an index's chunks to a set from digest_set_new. `index` may be the NULL of a
 * failed read, which has set `err`.
 */
int chunks_list_index(GBytes *index, GHashTable *digests, struct error *err);
