#include "store/manifest.h"

#include "base/file.h"
#include "store/chunks.h"

#include <openssl/crypto.h>

static struct digest keyed_digest(const uint8_t key[BLAKE3_KEY_LEN], const void *data, size_t size)
{
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, key);
    blake3_hasher_update(&hasher, data, size);
    return digest_finish(&hasher);
}

int manifest_put(struct store *store, const json_t *manifest, bool durable, struct digest *id,
                 struct error *err)
{
    g_autofree char *text = json_encode(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    size_t size = strlen(text);
    uint64_t added = 0;

    /* One that could not be read back would be acknowledged, and lost. */
    AUTO_JSON *readable = manifest_parse(text, size, err);
    if (!readable)
        return -1;
    *id = keyed_digest(store->key, text, size);
    if (store_write(store, store->home->manifests, id->hex, text, size, &added, err) < 0)
        return -1;
    return durable ? store_sync(store, err) : 0;
}

static bool is_well_formed(const json_t *manifest)
{
    const json_t *layers = json_object_get(manifest, "layers");
    const json_t *spec = json_object_get(manifest, "profile");
    const json_t *layer;
    size_t i;

    json_array_foreach (layers, i, layer)
        if (!digest_is_valid(json_string_value(layer)))
            return false;
    if (json_object_get(manifest, "memory") &&
        (!digest_is_valid(json_get_text(manifest, "memory")) ||
         !digest_is_valid(json_get_text(manifest, "devices"))))
        return false;
    return json_get_int(manifest, "format") > 0 && json_get_text(manifest, "purpose") &&
           json_array_size(layers) > 0 && json_array_size(layers) <= MANIFEST_MAX_LAYERS &&
           digest_is_valid(json_get_text(spec, "image_digest")) &&
           digest_is_valid(json_get_text(spec, "kernel_digest"));
}

json_t *manifest_parse(const void *data, size_t size, struct error *err)
{
    AUTO_JSON *manifest = size > MANIFEST_MAX_BYTES ? NULL : json_decode_object(data, size, err);

    if (json_get_int(manifest, "format") > MANIFEST_FORMAT)
        error_set(err, ERROR_UNSUPPORTED,
                  "it has format %ld and this ramet knows up to %d; upgrade ramet",
                  json_get_int(manifest, "format"), MANIFEST_FORMAT);
    else if (!is_well_formed(manifest))
        error_set(err, ERROR_DAMAGED, "the manifest is malformed");
    else
        return TAKE(manifest);
    return NULL;
}

bool manifest_is_authentic(const uint8_t key[BLAKE3_KEY_LEN], GBytes *file, const char *id)
{
    struct digest found = keyed_digest(key, g_bytes_get_data(file, NULL), g_bytes_get_size(file));

    return CRYPTO_memcmp(found.hex, id, sizeof(found.hex)) == 0;
}

static json_t *read_manifest(struct store *store, const char *id, struct error *err)
{
    g_autoptr(GBytes) file =
        digest_is_valid(id) ? file_read(store->home->manifests, id, MANIFEST_MAX_BYTES, err) : NULL;

    if (!file)
        error_set(err, ERROR_DAMAGED, "the manifest: %s",
                  digest_is_valid(id) ? err->message : "the catalog names none");
    else if (!manifest_is_authentic(store->key, file, id) &&
             !manifest_is_authentic(store->host_key, file, id))
        error_set(err, ERROR_DAMAGED,
                  "the manifest: manifests/%s does not match its digest under this " HOME_HOST_KEY,
                  id);
    else
        return manifest_parse(g_bytes_get_data(file, NULL), g_bytes_get_size(file), err);
    return NULL;
}

json_t *manifest_get(struct store *store, const char *id, const char *purpose, struct error *err)
{
    if (purpose && store_need(store, STORED_MANIFEST, id, err) < 0)
        return NULL;

    AUTO_JSON *manifest = read_manifest(store, id, err);
    if (!manifest && purpose && store_repair(store, STORED_MANIFEST, id, err))
        manifest = read_manifest(store, id, err);
    if (manifest && purpose && strcmp(json_get_text(manifest, "purpose"), purpose) != 0) {
        error_set(err, ERROR_DAMAGED, "the manifest: manifests/%s belongs to another snapshot", id);
        return NULL;
    }
    return TAKE(manifest);
}

int manifest_list_objects(struct store *store, const json_t *manifest, GHashTable *digests,
                          struct error *err)
{
    const char *memory = json_get_text(manifest, "memory");

    if (!memory)
        return 0;
    g_hash_table_add(digests, g_strdup(json_get_text(manifest, "devices")));
    return chunks_list(store, memory, digests, err);
}

void manifest_list_layers(const json_t *manifest, GHashTable *digests)
{
    const json_t *layer;
    size_t i;

    json_array_foreach (json_object_get(manifest, "layers"), i, layer)
        g_hash_table_add(digests, g_strdup(json_string_value(layer)));
}
