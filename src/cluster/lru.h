/* When each manifest, image and kernel was last used here, and so what the cache keeps. */
#pragma once

#include "base/json.h"
#include "cluster/node.h"
#include "store/store.h"

/* Any thread may call the functions in this header, except for lru_new and lru_free. */
struct lru *lru_new(void);
void lru_free(struct lru *lru);

void lru_note(struct lru *lru, const char *digest);

/* Fills node->cached with the digests that were used last, in sorted order. */
void lru_describe_latest(struct lru *lru, struct node *node);

/* Implements store_remote's choose_cached, and forgets the digests that it does not choose. */
void lru_choose(struct lru *lru, struct store *store, uint64_t most_bytes, GHashTable *manifests,
                GHashTable *files);
