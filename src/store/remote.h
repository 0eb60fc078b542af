/* Where a store gets what it lacks, when it is only a cache. src/cluster/replica.c provides it. */
#pragma once

#include "base/error.h"

#include <glib.h>

/* In the order in which they may be removed: each names only what comes after it. */
enum stored_kind {
    STORED_MANIFEST,
    STORED_KERNEL,
    STORED_IMAGE,
    STORED_LAYER,
    STORED_OBJECT,
    STORED_KIND_COUNT,
};

struct store_remote {
    /* Around STORE_LOCKED. What a thread uses or publishes in between is collected by no node. */
    void (*enter)(struct store_remote *remote);
    void (*leave)(struct store_remote *remote);
    void (*use)(struct store_remote *remote, enum stored_kind kind, const char *digest);

    /* Replaces the local copy, if there is one, by a checked one. */
    int (*fetch)(struct store_remote *remote, enum stored_kind kind, const char *digest,
                 struct error *err);

    /* Those of a set of digests that the store lacks. */
    int (*fetch_objects)(struct store_remote *remote, GHashTable *digests, struct error *err);

    /* Sends what is missing of all that a manifest names, and then the manifest. */
    int (*publish)(struct store_remote *remote, const char *manifest, struct error *err);

    /* Adds to a set the digests of those that were used last, as far as the cache has room. */
    void (*choose_cached)(struct store_remote *remote, GHashTable *manifests, GHashTable *files);
};
