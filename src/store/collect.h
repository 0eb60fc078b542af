/* Mark and sweep. The caller holds the store's `users` lock for writing throughout. */
#pragma once

#include "store/store.h"

struct collection {
    struct store *store;
    GHashTable *manifests;
    GHashTable *objects;
    GHashTable *layers;
    bool pinned; /* after the sweep: some layer was kept only because a VM uses it */
};

struct collection collection_new(struct store *store);
void collection_clear(struct collection *collection);

/* Whether the manifest is here, so that collection_keep can say what it names. */
bool collection_has_listing(const struct collection *collection, const char *id);

/* Keeps a manifest and all that it names. Fails if it is too damaged to say what that is. */
int collection_keep(struct collection *collection, const char *id, struct error *err);

/* Also keeps the layers that VMs link to. Adds the space that is, or would be, freed to `*bytes`.
 */
int collection_sweep(struct collection *collection, bool dry_run, uint64_t *bytes,
                     struct error *err);
