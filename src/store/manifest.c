#include "store/manifest.h"

#include "base/file.h"
#include "store/chunks.h"

#include <openssl/crypto.h>

/* Text that is not a valid digest gives an empty digest. */
static struct digest digest_or_empty(const char *text)
{
    return digest_from_text(digest_is_valid(text) ? text : NULL);
}

struct manifest *manifest_new(json_t *spec)
{
    struct manifest *manifest = g_new0(struct manifest, 1);

    manifest_set_spec(manifest, spec);
    return manifest;
}

void manifest_free(struct manifest *manifest)
{
    manifest_drop_memory(manifest);
    json_decref(manifest->spec);
    json_decref(manifest->build.start);
    g_free(manifest->build.id);
    g_free(manifest->purpose);
    g_free(manifest->source);
    json_decref(manifest->network);
    g_free(manifest);
}

void manifest_set_spec(struct manifest *manifest, json_t *spec)
{
    json_incref(spec);
    json_decref(manifest->spec);
    manifest->spec = spec;
    manifest->image = digest_or_empty(json_get_text(spec, "image_digest"));
    manifest->kernel = digest_or_empty(json_get_text(spec, "kernel_digest"));
    manifest->modules = digest_or_empty(json_get_text(spec, "modules_digest"));
}

void manifest_set_purpose(struct manifest *manifest, const char *purpose)
{
    char *copy = g_strdup(purpose);

    g_free(manifest->purpose);
    manifest->purpose = copy;
}

bool manifest_has_memory(const struct manifest *manifest)
{
    return manifest->memory.index.hex[0];
}

void manifest_drop_memory(struct manifest *manifest)
{
    g_free(manifest->memory.vmm_build);
    json_decref(manifest->memory.shared);
    json_decref(manifest->memory.origins);
    json_decref(manifest->memory.cpuid);
    json_decref(manifest->memory.snapshot_version);
    manifest->memory = (struct manifest_memory){ 0 };
}

json_t *manifest_layers_json(const struct manifest *manifest)
{
    json_t *layers = manifest ? json_array() : NULL;

    for (size_t i = 0; manifest && i < manifest->layer_count; i++)
        json_array_append_new(layers, json_string(manifest->layers[i].hex));
    return layers;
}

char *manifest_encode(const struct manifest *manifest)
{
    const struct manifest_memory *memory = &manifest->memory;
    const struct manifest_build *build = &manifest->build;
    AUTO_JSON *root =
        json_pack("{s:i, s:s?, s:O?, s:o}", "format", MANIFEST_FORMAT, "purpose", manifest->purpose,
                  "profile", manifest->spec, "layers", manifest_layers_json(manifest));

    if (manifest_has_memory(manifest))
        json_object_update_new(
            root, json_pack("{s:s, s:s, s:I, s:I, s:s, s:o, s:O*}", "memory", memory->index.hex,
                            "devices", memory->devices.hex, "memory_used_bytes",
                            (json_int_t)memory->used_bytes, "agent_protocol",
                            (json_int_t)memory->agent_protocol, "host_cpu", memory->host_cpu.hex,
                            "vmm_build", json_text(memory->vmm_build), "shared", memory->shared));
    json_object_update_new(root, json_pack("{s:O*, s:O*, s:O*, s:O*}", "origins", memory->origins,
                                           "cpuid", memory->cpuid, "snapshot_version",
                                           memory->snapshot_version, "network", manifest->network));
    if (build->id)
        json_object_set_new(root, "build",
                            json_pack("{s:s, s:s*, s:I, s:O*}", "id", build->id, "key",
                                      digest_text_or_null(&build->key), "made_ms",
                                      (json_int_t)build->made_ms, "start", build->start));
    if (manifest->source)
        json_object_update_new(root, json_pack("{s:s, s:I}", "source", manifest->source, "epoch",
                                               (json_int_t)manifest->epoch));
    return json_encode(root, JSON_COMPACT | JSON_SORT_KEYS);
}

bool manifest_equal(const struct manifest *a, const struct manifest *b)
{
    g_autofree char *first = manifest_encode(a);
    g_autofree char *second = manifest_encode(b);

    return strcmp(first, second) == 0;
}

static bool read_layers(const json_t *layers, struct manifest *manifest)
{
    size_t count = json_array_size(layers);

    if (count == 0 || count > MANIFEST_MAX_LAYERS)
        return false;
    for (size_t i = 0; i < count; i++) {
        manifest->layers[i] = digest_or_empty(json_string_value(json_array_get(layers, i)));
        if (!manifest->layers[i].hex[0])
            return false;
    }
    manifest->layer_count = count;
    return true;
}

static bool read_memory(const json_t *root, struct manifest_memory *memory)
{
    if (!json_object_get(root, "memory"))
        return true;
    *memory = (struct manifest_memory){
        .index = digest_or_empty(json_get_text(root, "memory")),
        .devices = digest_or_empty(json_get_text(root, "devices")),
        .used_bytes = (uint64_t)MAX(json_get_int(root, "memory_used_bytes"), 0),
        .agent_protocol = json_get_int(root, "agent_protocol"),
        .host_cpu = digest_or_empty(json_get_text(root, "host_cpu")),
        .cpuid = json_incref(json_object_get(root, "cpuid")),
        .snapshot_version = json_incref(json_object_get(root, "snapshot_version")),
        .vmm_build = g_strdup(json_get_text(root, "vmm_build")),
        .shared = json_incref(json_object_get(root, "shared")),
        .origins = json_incref(json_object_get(root, "origins")),
    };
    return memory->index.hex[0] && memory->devices.hex[0];
}

/* Returns NULL if the manifest is malformed. */
static struct manifest *from_json(const json_t *root)
{
    AUTO(manifest_freep) struct manifest *manifest = manifest_new(json_object_get(root, "profile"));
    const json_t *build = json_object_get(root, "build");

    manifest_set_purpose(manifest, json_get_text(root, "purpose"));
    manifest->source = g_strdup(json_get_text(root, "source"));
    manifest->epoch = CLAMP(json_get_int(root, "epoch"), 0, G_MAXINT32);
    manifest->network = json_incref(json_object_get(root, "network"));
    manifest->build = (struct manifest_build){
        .id = g_strdup(json_get_text(build, "id")),
        .key = digest_or_empty(json_get_text(build, "key")),
        .made_ms = json_get_int(build, "made_ms"),
        .start = json_incref(json_object_get(build, "start")),
    };
    if (json_get_int(root, "format") <= 0 || !manifest->purpose || !manifest->image.hex[0] ||
        !manifest->kernel.hex[0] || !read_layers(json_object_get(root, "layers"), manifest) ||
        !read_memory(root, &manifest->memory))
        return NULL;
    return TAKE(manifest);
}

struct manifest *manifest_parse(const void *data, size_t size, struct error *err)
{
    AUTO_JSON *root = size > MANIFEST_MAX_BYTES ? NULL : json_decode_object(data, size, err);
    int64_t format = json_get_int(root, "format");

    if (format > MANIFEST_FORMAT) {
        error_set(err, ERROR_UNSUPPORTED,
                  "it has format %ld and this ramet knows up to %d; upgrade ramet", format,
                  MANIFEST_FORMAT);
        return NULL;
    }

    struct manifest *manifest = from_json(root);
    if (!manifest)
        error_set(err, ERROR_DAMAGED, "the manifest is malformed");
    return manifest;
}

static struct digest keyed_digest(const uint8_t key[BLAKE3_KEY_LEN], const void *data, size_t size)
{
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, key);
    blake3_hasher_update(&hasher, data, size);
    return digest_finish(&hasher);
}

int manifest_put(struct store *store, const struct manifest *manifest, bool durable,
                 struct digest *id, struct error *err)
{
    g_autofree char *text = manifest_encode(manifest);
    size_t size = strlen(text);
    g_autoptr(GBytes) file = g_bytes_new_static(text, size);

    /* Never acknowledge a manifest that could not be read back: the snapshot would be lost. */
    AUTO(manifest_freep) struct manifest *readable = manifest_parse(text, size, err);
    if (!readable)
        return -1;
    *id = keyed_digest(store->key, text, size);
    /* Packs and layers are synced as they are written, but not yet the names of layers. */
    if (durable && fsync(store->home->layers) < 0)
        return error_sys(err, errno, "sync the disk layers");
    return store_write_manifest(store, id->hex, file, durable, err);
}

bool manifest_is_authentic(const uint8_t key[BLAKE3_KEY_LEN], GBytes *file, const char *id)
{
    struct digest found = keyed_digest(key, g_bytes_get_data(file, NULL), g_bytes_get_size(file));

    return CRYPTO_memcmp(found.hex, id, sizeof(found.hex)) == 0;
}

static struct manifest *read_manifest(struct store *store, const char *id, struct error *err)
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

struct manifest *manifest_get(struct store *store, const char *id, const char *purpose,
                              struct error *err)
{
    if (purpose && store_need(store, STORED_MANIFEST, id, err) < 0)
        return NULL;

    AUTO(manifest_freep) struct manifest *manifest = read_manifest(store, id, err);
    if (!manifest && purpose && store_repair(store, STORED_MANIFEST, id, err))
        manifest = read_manifest(store, id, err);
    if (manifest && purpose && strcmp(manifest->purpose, purpose) != 0) {
        error_set(err, ERROR_DAMAGED, "the manifest: manifests/%s belongs to another snapshot", id);
        return NULL;
    }
    if (manifest && purpose) {
        store_pin(manifest->image.hex);
        store_pin(manifest->kernel.hex);
        store_pin(digest_text_or_null(&manifest->modules));
    }
    return TAKE(manifest);
}

static int list_objects(struct store *store, const struct manifest *manifest, bool may_fetch,
                        GHashTable *digests, struct error *err)
{
    const struct manifest_memory *memory = &manifest->memory;

    if (!manifest_has_memory(manifest))
        return 0;
    g_hash_table_add(digests, g_strdup(memory->devices.hex));
    g_hash_table_add(digests, g_strdup(memory->index.hex));

    g_autoptr(GBytes) index =
        (may_fetch ? objects_get : objects_get_cached)(store, memory->index.hex, err);
    return chunks_list_index(index, digests, err);
}

int manifest_list_objects(struct store *store, const struct manifest *manifest, GHashTable *digests,
                          struct error *err)
{
    return list_objects(store, manifest, true, digests, err);
}

int manifest_list_cached_objects(struct store *store, const struct manifest *manifest,
                                 GHashTable *digests, struct error *err)
{
    return list_objects(store, manifest, false, digests, err);
}

void manifest_list_layers(const struct manifest *manifest, GHashTable *digests)
{
    for (size_t i = 0; i < manifest->layer_count; i++)
        g_hash_table_add(digests, g_strdup(manifest->layers[i].hex));
}
