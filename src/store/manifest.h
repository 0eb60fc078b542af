/*
 * A manifest is the root of one snapshot. It is stored as JSON, whose members docs/snapshots.md
 * lists. Its id, which is also its file's name, is its BLAKE3 digest under the store's key. So
 * without that key, no part of a snapshot can be replaced, even together with its digest.
 */
#pragma once

#include "base/json.h"
#include "store/store.h"

enum { MANIFEST_FORMAT = 1, MANIFEST_MAX_BYTES = 1024 * 1024, MANIFEST_MAX_LAYERS = 32 };

/* Saved memory and device state. All zeros in a manifest that has only a disk. */
struct manifest_memory {
    struct digest index;
    struct digest devices;
    uint64_t used_bytes;
    int64_t agent_protocol;
    struct digest host_cpu;   /* this and the next two: see vm/requirements.h */
    json_t *cpuid;            /* may be NULL */
    json_t *snapshot_version; /* may be NULL */
    char *vmm_build;
    json_t *shared;  /* the fork report; see agent/risks.h */
    json_t *origins; /* NULL but for a pause; see store/chunks.h */
};

/* The build that made a template. `id` is NULL for any other snapshot. */
struct manifest_build {
    char *id;
    struct digest key; /* in the build cache; empty in an imported template */
    int64_t made_ms;
    json_t *start; /* see start_run in template/steps.h */
};

struct manifest {
    char *purpose; /* "snapshot:NAME", "paused:ID", "boot:KEY" or "fork" */

    /* The document of the VM's spec (vm/spec.h). The three digests are copied from it. */
    json_t *spec;
    struct digest image;
    struct digest kernel;
    struct digest modules; /* may be empty */

    size_t layer_count;
    struct digest layers[MANIFEST_MAX_LAYERS]; /* bottom first */
    struct manifest_memory memory;
    struct manifest_build build;

    char *source;    /* the id of the sandbox that was saved, or NULL */
    int64_t epoch;   /* the epoch of `source` */
    json_t *network; /* the network document of `source`, or NULL; see net/inherit.h */
};

/* A manifest with no layers yet. Takes a reference to `spec`, as manifest_set_spec does. */
struct manifest *manifest_new(json_t *spec);
void manifest_free(struct manifest *manifest);
DEFINE_CLEANUP(struct manifest *, manifest_free)

void manifest_set_spec(struct manifest *manifest, json_t *spec);
void manifest_set_purpose(struct manifest *manifest, const char *purpose);

bool manifest_has_memory(const struct manifest *manifest);
void manifest_drop_memory(struct manifest *manifest);

/* Returns the JSON text as it is stored. Free with g_free. */
char *manifest_encode(const struct manifest *manifest);
bool manifest_equal(const struct manifest *a, const struct manifest *b);

/* Checks the format and each member that names a file. A newer format is ERROR_UNSUPPORTED. */
struct manifest *manifest_parse(const void *data, size_t size, struct error *err);

/* Stores and pins a manifest. With `durable`, it and all that it names are on disk afterwards. */
int manifest_put(struct store *store, const struct manifest *manifest, bool durable,
                 struct digest *id, struct error *err);

/*
 * Pins, reads and authenticates a manifest. `purpose` must match the manifest's, because the
 * catalog is not authenticated and must not be able to pass one snapshot off as another. A NULL
 * `purpose` skips that check, pins nothing, and reads the local store alone.
 */
struct manifest *manifest_get(struct store *store, const char *id, const char *purpose,
                              struct error *err);

/* Whether `id`, which must be a valid digest, is the digest of `file` under `key`. */
bool manifest_is_authentic(const uint8_t key[BLAKE3_KEY_LEN], GBytes *file, const char *id);

/* Add the digests of the manifest's objects, or of its layers, to a set from digest_set_new. */
int manifest_list_objects(struct store *store, const struct manifest *manifest, GHashTable *digests,
                          struct error *err);
void manifest_list_layers(const struct manifest *manifest, GHashTable *digests);

/* As manifest_list_objects, but never fetches the memory's index from the cluster. */
int manifest_list_cached_objects(struct store *store, const struct manifest *manifest,
                                 GHashTable *digests, struct error *err);

/* Returns the layers' digests as a JSON array, for cache keys. Returns NULL given NULL. */
json_t *manifest_layers_json(const struct manifest *manifest);

/* Whether the saved memory has read from a disk of modules, which must then be the very same. */
static inline bool manifest_needs_modules(const struct manifest *manifest)
{
    return manifest_has_memory(manifest) && manifest->modules.hex[0];
}

/* The digest of the version that the spec's mount at `index` began with, or NULL after the last. */
static inline const char *manifest_mount(const struct manifest *manifest, size_t index)
{
    return json_get_text(json_array_get(json_object_get(manifest->spec, "mounts"), index),
                         "digest");
}
