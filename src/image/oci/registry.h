/* Images from a registry, by the OCI distribution specification. */
#pragma once

#include "image/oci/fetch.h"
#include "image/oci/reference.h"
#include "image/oci/source.h"
#include "store/store.h"

struct registry_access {
    struct route_out route;
    const struct reference *reference;
    const json_t *login; /* {username, password} or {identity_token}; may be NULL */
    const struct progress *progress;
    struct store *store;
    int cache;   /* blobs by digest */
    int arrived; /* where those go that were not in the cache */
};

/* Borrows all that `access` points to, for as long as the source lasts. */
struct source *registry_source_open(const struct registry_access *access, struct recipe *out,
                                    struct error *err);
