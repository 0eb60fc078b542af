/*
 * The cluster's storage, of which a node's store is a cache. src/cluster/replica.c implements this
 * interface.
 */
#pragma once

#include "base/error.h"

#include <glib.h>

/* In a safe order for removal: each kind refers only to kinds that come after it. */
enum stored_kind {
    STORED_MANIFEST,
    STORED_KERNEL,
    STORED_IMAGE,
    STORED_LAYER,
    STORED_OBJECT,
    STORED_KIND_COUNT,
};

struct store_remote {
    /*
     * Called as STORE_SCOPE begins and ends a store scope. No node collects what the thread
     * uses or publishes in between.
     */
    void (*enter)(struct store_remote *remote);
    void (*leave)(struct store_remote *remote);
    void (*use)(struct store_remote *remote, enum stored_kind kind, const char *digest);

    /* Downloads and checks one file, which replaces the local copy if there is one. */
    int (*fetch)(struct store_remote *remote, enum stored_kind kind, const char *digest,
                 struct error *err);

    /*
     * Downloads the objects in the set `digests`, which replace any local copies. They belong to
     * manifests that the thread has used in its scope.
     */
    int (*fetch_objects)(struct store_remote *remote, GHashTable *digests, struct error *err);

    /* Uploads the parts of a manifest that the cluster lacks, and then the manifest. */
    int (*publish)(struct store_remote *remote, const char *manifest, struct error *err);

    /* Adds to the two sets the most recently used digests, as many as the cache has room for. */
    void (*choose_cached)(struct store_remote *remote, GHashTable *manifests, GHashTable *files);
};
