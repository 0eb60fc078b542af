/* When each manifest, image and kernel was last used here, and so what the cache keeps. */
#pragma once

#include "base/json.h"
#include "store/store.h"

/* Any thread may call all but these two. */
struct recency *recency_new(void);
void recency_free(struct recency *recency);

void recency_note(struct recency *recency, const char *digest);

/* The starts of the digests that were used last, as a sorted array. */
json_t *recency_latest(struct recency *recency, size_t digits);

/* As store_remote's choose_cached. The others are forgotten. */
void recency_choose(struct recency *recency, struct store *store, uint64_t most_bytes,
                    GHashTable *manifests, GHashTable *files);
