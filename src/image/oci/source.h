/* Where an image's blobs come from: a registry, a folder or an archive. */
#pragma once

#include "base/json.h"
#include "image/oci/checksum.h"

enum { DOCUMENT_MAX_BYTES = 8 * 1024 * 1024 };

struct source {
    /*
     * Opens what a checked descriptor names, once its digest has been compared. Any thread may
     * call.
     */
    int (*open)(struct source *source, const json_t *descriptor, bool is_manifest, struct blob *out,
                struct error *err);
    void (*free)(struct source *source);
};

void source_free(struct source *source);
DEFINE_CLEANUP(struct source *, source_free)

/* What an image is made of. Start it zeroed. */
struct recipe {
    json_t *layers; /* descriptors, lowest first */
    json_t *config; /* the image's whole configuration */
    char *identity; /* the digest of what names all of that; NULL if nothing does */
    char *name;     /* that the source suggests; may be NULL */
};

void recipe_clear(struct recipe *recipe);

/* Any JSON of up to DOCUMENT_MAX_BYTES. */
json_t *source_read_document(const struct blob *blob, struct error *err);

/* Goes from an index or a manifest to the image for linux/amd64. `identity` is that document's
 * digest. */
int source_resolve(struct source *source, const json_t *document, const char *identity,
                   struct recipe *out, struct error *err);

/* Checks the platform, and returns {user, cwd, env}. `config` may be NULL. */
json_t *source_defaults(const json_t *config, struct error *err);
