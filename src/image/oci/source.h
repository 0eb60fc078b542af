/* A source supplies an image's blobs from a registry, a folder or an archive. */
#pragma once

#include "base/json.h"
#include "image/oci/checksum.h"

enum { DOCUMENT_MAX_BYTES = 8 * 1024 * 1024 };

struct source {
    /*
     * Opens the blob that a validated descriptor names, after verifying the blob's digest. May
     * block on a download. Any thread may call.
     */
    int (*open)(struct source *source, const json_t *descriptor, bool is_manifest, struct blob *out,
                struct error *err);
    void (*free)(struct source *source);
};

void source_free(struct source *source);
DEFINE_CLEANUP(struct source *, source_free)

/* The parts of an image. Initialize with zeros. */
struct recipe {
    json_t *layers; /* The layers' descriptors, lowest first. */
    json_t *config; /* The image's whole configuration. */
    char *identity; /* The digest of the manifest, or NULL if the source has none. */
    char *name;     /* The name that the source suggests, or NULL. */
};

void recipe_clear(struct recipe *recipe);

/* Parses a blob of up to DOCUMENT_MAX_BYTES as JSON. */
json_t *source_read_document(const struct blob *blob, struct error *err);

/*
 * Fills `out` with the image for linux/amd64 that `document`, an index or a manifest, leads to.
 * `identity` is the digest of `document`, or NULL.
 */
int source_resolve(struct source *source, const json_t *document, const char *identity,
                   struct recipe *out, struct error *err);

/* Checks the types of Entrypoint, Cmd and Healthcheck in a configuration's member "config". */
int source_check_commands(const json_t *inner, struct error *err);

/*
 * Checks the platform, and returns {user, cwd, env, config}. The last is the configuration's member
 * of that name. `config` may be NULL.
 */
json_t *source_defaults(const json_t *config, struct error *err);
