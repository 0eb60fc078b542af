/*
 * A manifest is the JSON root of one snapshot; docs/snapshots.md lists its members. Its id, which
 * is also its file's name, is its BLAKE3 digest under the host key. So without that key, no part
 * of a snapshot can be replaced, even together with its digest.
 */
#pragma once

#include "base/json.h"
#include "store/store.h"

enum { MANIFEST_FORMAT = 1, MANIFEST_MAX_BYTES = 1024 * 1024, MANIFEST_MAX_LAYERS = 32 };

/* With `durable`, all that the manifest names and then the manifest itself reach the disk. */
int manifest_put(struct store *store, const json_t *manifest, bool durable, struct digest *id,
                 struct error *err);

/*
 * `purpose`, unless NULL, must be the manifest's own: the catalog is not keyed, and must not be
 * able to pass one snapshot off as another. With NULL, the cluster is not asked for it.
 */
json_t *manifest_get(struct store *store, const char *id, const char *purpose, struct error *err);

/* Whether `id`, a valid digest, is that of these bytes under `key`. */
bool manifest_is_authentic(const uint8_t key[BLAKE3_KEY_LEN], GBytes *file, const char *id);

/* Checks the format and each member that names a file. A newer format is ERROR_UNSUPPORTED. */
json_t *manifest_parse(const void *data, size_t size, struct error *err);

/* Add the digests of its objects, and of its layers, to a set of strings that g_free frees. */
int manifest_list_objects(struct store *store, const json_t *manifest, GHashTable *digests,
                          struct error *err);
void manifest_list_layers(const json_t *manifest, GHashTable *digests);
