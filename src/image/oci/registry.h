/* Pulls images from a registry, by the OCI distribution specification. */
#pragma once

#include "image/oci/fetch.h"
#include "image/oci/reference.h"
#include "image/oci/source.h"
#include "store/store.h"

struct registry_access {
    struct fetch_settings route; /* but for its `reach` */
    const struct reference *reference;
    const json_t *login; /* {username, password}, {identity_token} or NULL. */
    const struct progress *progress;
    struct store *store;
    const char *owner; /* Whose blobs in the cache may be used; see downloads_name. */
    int cache;         /* A folder of blobs. */
    int arrived;       /* The folder for newly downloaded blobs. */
};

/*
 * Downloads the manifest and the configuration. The source borrows everything that `access` points
 * to, until the source is freed.
 */
struct source *registry_source_open(const struct registry_access *access, struct recipe *out,
                                    struct error *err);
