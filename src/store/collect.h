/*
 * Garbage collection of the store, by counting each object's users. A collection reads only the
 * manifests that are new since the last one, and touches only the packs that lose an object. Other
 * threads use the store meanwhile, but only one collection may run at a time.
 */
#pragma once

#include "store/store.h"

struct collection {
    struct store *store;
    struct pin_watch *watch;
    bool dry_run;
    const atomic_bool *cancelled; /* may be NULL */
    GHashTable *roots;            /* from a manifest's id to its owner, or to NULL */
    uint64_t freed_bytes;         /* or, in a dry run, what would be freed */
};

/* Begin a collection before reading the catalog rows that name its roots. */
struct collection collection_begin(struct store *store, bool dry_run);
void collection_clear(struct collection *collection);

/*
 * Keeps a manifest and all that it names. `owner`, such as "snapshot 'a'", is NULL for a manifest
 * that is only a cache. If damage hides what an owned manifest names, the sweep fails.
 */
void collection_keep(struct collection *collection, const char *id, const char *owner);

/* Frees all that is not kept or pinned, except for the layers that VMs' folders link to. */
int collection_sweep(struct collection *collection, struct error *err);
