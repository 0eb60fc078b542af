/*
 * Guest memory in the store. Each aligned window of 16 pages is one object, the chunk, which holds
 * the window's pages that are not all zeros. One more object, the index, has a record for each
 * chunk: u32 window, u32 mask of its pages, 32 bytes of digest. Both directions use every CPU.
 */
#pragma once

#include "memory/memory.h"
#include "store/store.h"

/* `*used` is the memory that is not zeros. Adds to `*added` what the store did not have yet. */
int chunks_store(struct store *store, const struct memory_image *image, struct digest *index,
                 uint64_t *used, uint64_t *added, struct error *err);

/* Checks every chunk, and writes the bytes that it checked to `image` unless that is NULL. */
int chunks_load(struct store *store, const char *index, uint64_t memory_bytes,
                struct memory_image *image, struct error *err);

/* Adds the index's digest and those of its chunks to a set of strings that g_free frees. */
int chunks_list(struct store *store, const char *index, GHashTable *digests, struct error *err);

/* Only those of the chunks, given an index's bytes; or NULL, with `err` set. */
int chunks_list_index(GBytes *index, GHashTable *digests, struct error *err);
