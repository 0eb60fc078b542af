/*
 * Garbage collection of the store by mark and sweep. The caller holds the store lock (`users`)
 * exclusively throughout.
 */
#pragma once

#include "store/store.h"

struct collection {
    struct store *store;
    GHashTable *manifests;
    GHashTable *objects;
    GHashTable *layers;
    bool linked; /* after the sweep: some layer was kept only because a VM uses it */
};

struct collection collection_new(struct store *store);
void collection_clear(struct collection *collection);

/* Whether manifest `id` is in the local store, so that collection_keep can read it. */
bool collection_has_listing(const struct collection *collection, const char *id);

/* Marks a manifest and all that it names as live. Fails if damage hides what it names. */
int collection_keep(struct collection *collection, const char *id, struct error *err);

/*
 * Removes all that is not marked, except for the layers that VMs' folders link to. Adds the space
 * that is freed, or with `dry_run` would be, to `*bytes`.
 */
int collection_sweep(struct collection *collection, bool dry_run, uint64_t *bytes,
                     struct error *err);
