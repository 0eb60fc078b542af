#include "artifacts/transfer.h"
#include "artifacts/gc.h"
#include "artifacts/kernels.h"
#include "base/io.h"
#include "base/tenant.h"
#include "base/text.h"
#include "image/unpack.h"
#include "proto/tar_writer.h"
#include "store/disks.h"
#include "store/layered.h"
#include "store/objects.h"
#include "vm/snapshot_io.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { BLOCK_BYTES = 256 * 1024 };

static int write_failed(struct archive *archive, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "write the archive: %s",
                     archive_error_string(archive));
}

static struct archive_entry *entry_new(const char *folder, const char *name, int64_t size)
{
    g_autofree char *path = g_strconcat(folder, name, NULL);
    struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, S_IFREG | 0600);
    archive_entry_set_size(entry, size);
    return entry;
}

static int add_bytes(struct archive *archive, const char *folder, const char *name,
                     const void *data, size_t size, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = entry_new(folder, name, (int64_t)size);

    if (archive_write_header(archive, entry) != ARCHIVE_OK ||
        archive_write_data(archive, data, size) != (ssize_t)size)
        return write_failed(archive, err);
    return 0;
}

static int add_disk(struct archive *archive, struct store *store, enum disk_kind kind,
                    const char *digest, struct error *err)
{
    AUTO(closep) int fd = disks_open(store, kind, digest, false, err);
    g_autofree char *block = g_malloc0(BLOCK_BYTES);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    AUTO(archive_entry_freep)
    struct archive_entry *entry =
        entry_new(kind == DISK_IMAGE ? "images/" : "layers/", digest, size);
    int found;

    if (fd < 0)
        return -1;
    for (off_t at = 0, end = 0; (found = file_next_extent(fd, &at, &end, err)) > 0; at = end)
        archive_entry_sparse_add_entry(entry, at, end - at);
    if (found < 0)
        return -1;
    if (archive_write_header(archive, entry) != ARCHIVE_OK)
        return write_failed(archive, err);

    /* libarchive must be handed the holes too, but ignores their bytes, so they are not read. */
    for (off_t at = 0, start = 0, end = 0; at < size;) {
        if (at >= end && (start = at, file_next_extent(fd, &start, &end, err) <= 0))
            start = end = size;

        size_t count = (size_t)MIN((at < start ? start : end) - at, BLOCK_BYTES);
        if (at >= start && io_pread_all(fd, block, count, at) != (ssize_t)count)
            return error_sys(err, errno, "read %s", digest);
        if (archive_write_data(archive, block, count) < 0)
            return write_failed(archive, err);
        at += (off_t)count;
    }
    return 0;
}

/* The head comes first, since it tells an import which layer files to expect. */
static int add_image(struct archive *archive, struct store *store, const char *digest,
                     GHashTable *added, struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files = image_files_open(store, digest, false, err);

    if (!files || (g_hash_table_add(added, g_strdup(digest)) &&
                   add_disk(archive, store, DISK_IMAGE, digest, err) < 0))
        return -1;
    for (guint i = 0; i < layered_table_count(&files->table); i++) {
        const char *layer = layered_table_layer(&files->table, i);

        if (g_hash_table_add(added, g_strdup(layer)) &&
            add_disk(archive, store, DISK_IMAGE, layer, err) < 0)
            return -1;
    }
    return 0;
}

static int add_parts(struct archive *archive, struct store *store, const struct manifest *manifest,
                     struct error *err)
{
    g_autofree char *text = manifest_encode(manifest);
    g_autoptr(GHashTable) images = digest_set_new();
    g_autoptr(GHashTable) layers = digest_set_new();
    g_autoptr(GHashTable) objects = digest_set_new();
    GHashTableIter each;
    void *digest;

    manifest_list_layers(manifest, layers);
    if (manifest_list_objects(store, manifest, objects, err) < 0 ||
        add_bytes(archive, "manifests/", digest_of(text, strlen(text)).hex, text, strlen(text),
                  err) < 0 ||
        add_image(archive, store, manifest->image.hex, images, err) < 0 ||
        (manifest_needs_modules(manifest) &&
         add_disk(archive, store, DISK_IMAGE, manifest->modules.hex, err) < 0))
        return -1;
    for (size_t i = 0; manifest_mount(manifest, i); i++)
        if (add_image(archive, store, manifest_mount(manifest, i), images, err) < 0)
            return -1;
    for (g_hash_table_iter_init(&each, layers); g_hash_table_iter_next(&each, &digest, NULL);)
        if (add_disk(archive, store, DISK_LAYER, digest, err) < 0)
            return -1;
    for (g_hash_table_iter_init(&each, objects); g_hash_table_iter_next(&each, &digest, NULL);) {
        g_autoptr(GBytes) object = objects_get(store, digest, err);
        if (!object || add_bytes(archive, "objects/", digest, g_bytes_get_data(object, NULL),
                                 g_bytes_get_size(object), err) < 0)
            return -1;
    }
    return 0;
}

int transfer_export(struct artifacts *artifacts, const char *name, int out, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(manifest_freep) struct manifest *manifest = snapshots_verify(artifacts, name, err);

    if (!manifest)
        return -1;

    AUTO(archive_write_freep) struct archive *archive = tar_writer_new(TAR_PAX, BLOCK_BYTES);
    if (tar_writer_open_fd(archive, out) != ARCHIVE_OK)
        return write_failed(archive, err);
    if (add_parts(archive, artifacts->store, manifest, err) < 0) {
        tar_writer_abandon(archive);
        return -1;
    }
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : write_failed(archive, err);
}

#define DISK_MAX_BYTES (UINT64_C(2) << 40)
#define IMAGE_MAX_BYTES (UINT64_C(256) << 30)

struct import {
    struct artifacts *artifacts;
    const char *tenant;
    char *name; /* the one in the archive, if the request has none */
    struct unpacker *archive;
    struct scratch folder; /* images wait here until the whole archive has been read */
    struct object_writer *objects;
    struct manifest *manifest;
    struct spec spec;
    GHashTable *awaited;  /* the paths of the layers and the images that are yet to come */
    GHashTable *arrived;  /* and of those that have come */
    uint64_t bytes;       /* of the layers and the objects, whether or not the store had them */
    uint64_t image_bytes; /* likewise, of the images */
};

static void import_clear(struct import *import)
{
    g_clear_pointer(&import->archive, unpacker_free);
    g_free(import->name);
    scratch_discard(&import->folder);
    object_writer_free(import->objects);
    g_clear_pointer(&import->manifest, manifest_free);
    spec_clear(&import->spec);
    g_hash_table_unref(import->awaited);
    g_hash_table_unref(import->arrived);
}

static void await(struct import *import, const char *folder, const char *digest)
{
    g_autofree char *path = g_strconcat(folder, digest, NULL);

    if (!g_hash_table_contains(import->arrived, path))
        g_hash_table_add(import->awaited, TAKE(path));
}

static int expect_digest(const char *name, struct digest found, struct error *err)
{
    return strcmp(name, found.hex) == 0
               ? 0
               : error_set(err, ERROR_DAMAGED, "it does not match its digest");
}

static GBytes *read_small(struct import *import, const char *digest, size_t max_bytes,
                          struct error *err)
{
    g_autoptr(GBytes) bytes = unpack_read_all(import->archive, max_bytes, err);

    if (!bytes ||
        expect_digest(digest, digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)),
                      err) < 0)
        return NULL;
    return TAKE(bytes);
}

/*
 * The snapshot's memory contains a running kernel, which this host can trust only if it has
 * admitted the same kernel.
 */
static int check_kernel(struct import *import, struct error *err)
{
    AUTO_JSON *kernels = kernels_list(import->artifacts, err);
    const json_t *kernel;
    size_t i;

    if (!kernels)
        return -1;
    json_array_foreach (kernels, i, kernel)
        if (strcmp(json_get_text(kernel, "digest"), import->spec.kernel_digest) == 0)
            return 0;
    return error_set(
        err, ERROR_CONFLICT,
        "its memory runs kernel %s (digest %.12s), which is not admitted here; add that "
        "with 'ramet kernel add', or export a --disk-only snapshot",
        import->spec.kernel, import->spec.kernel_digest);
}

static int read_manifest(struct import *import, const char *digest, struct error *err)
{
    g_autoptr(GBytes) bytes = read_small(import, digest, MANIFEST_MAX_BYTES, err);

    import->manifest =
        bytes ? manifest_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), err) : NULL;
    if (!import->manifest || spec_load(import->manifest->spec, &import->spec, err) < 0)
        return -1;
    for (size_t i = 0; i < import->manifest->layer_count; i++)
        await(import, "layers/", import->manifest->layers[i].hex);
    await(import, "images/", import->spec.image_digest);
    for (size_t i = 0; manifest_mount(import->manifest, i); i++)
        await(import, "images/", manifest_mount(import->manifest, i));
    if (manifest_needs_modules(import->manifest))
        await(import, "images/", import->manifest->modules.hex);
    return manifest_has_memory(import->manifest) ? check_kernel(import, err) : 0;
}

/*
 * Writes the entry to a new sparse file in the import's folder, and returns a descriptor. Adds the
 * size of its data to `*written`.
 */
static int read_file(struct import *import, const struct unpacked_entry *entry, const char *name,
                     uint64_t max_bytes, uint64_t *written, struct error *err)
{
    AUTO(closep) int fd = file_create(import->folder.fd, name, err);
    struct unpacked_block block;
    int found;

    if (fd < 0)
        return -1;
    if (entry->size > max_bytes)
        return error_set(err, ERROR_LIMIT, "it has %lu bytes, and the limit is %lu", entry->size,
                         max_bytes);
    for (uint64_t at = 0; (found = unpack_read(import->archive, &block, err)) > 0;
         at += block.size) {
        if (!block.data)
            continue;
        if (store_check_free(import->artifacts->store, block.size, err) < 0)
            return -1;
        if (io_pwrite_all(fd, block.data, block.size, (off_t)at) < 0)
            return error_sys(err, errno, "write it");
        *written += block.size;
    }
    if (found < 0)
        return -1;
    return ftruncate(fd, (off_t)entry->size) < 0 ? error_sys(err, errno, "write it") : take_fd(&fd);
}

static int read_image(struct import *import, const struct unpacked_entry *entry, const char *digest,
                      struct error *err)
{
    AUTO(closep)
    int fd = read_file(import, entry, "image", IMAGE_MAX_BYTES, &import->image_bytes, err);
    AUTO(layered_table_clear) struct layered_table table = { 0 };
    struct digest found;

    if (fd < 0 || disks_finish_image(import->folder.fd, "image", &found, err) < 0 ||
        expect_digest(digest, found, err) < 0 || layered_table_read(fd, &table, err) < 0)
        return -1;
    for (guint i = 0; i < layered_table_count(&table); i++)
        await(import, "images/", layered_table_layer(&table, i));
    return 0;
}

static int read_layer(struct import *import, const struct unpacked_entry *entry, const char *digest,
                      struct error *err)
{
    AUTO(closep) int fd = read_file(import, entry, "layer", DISK_MAX_BYTES, &import->bytes, err);
    struct digest found;

    unlinkat(import->folder.fd, "layer", 0);
    if (fd < 0 ||
        disks_import_layer(import->artifacts->store, fd, &found, &(uint64_t){ 0 }, err) < 0)
        return -1;
    return expect_digest(digest, found, err);
}

static int read_object(struct import *import, const char *digest, struct error *err)
{
    g_autoptr(GBytes) bytes = read_small(import, digest, OBJECT_MAX_BYTES, err);
    struct digest stored;

    import->bytes += bytes ? g_bytes_get_size(bytes) : 0;
    return bytes ? object_writer_put(import->objects, g_bytes_get_data(bytes, NULL),
                                     g_bytes_get_size(bytes), &stored, err)
                 : -1;
}

/* No name from the archive is used as a path unless it is a digest. */
static int read_entry(struct import *import, const struct unpacked_entry *entry, struct error *err)
{
    const char *path = entry->path;
    const char *digest = strchr(path, '/') ? strchr(path, '/') + 1 : "";

    if (S_ISREG(entry->mode) && !entry->hard_link && digest_is_valid(digest)) {
        if (!import->manifest && g_str_has_prefix(path, "manifests/"))
            return read_manifest(import, digest, err);
        if (import->manifest && g_str_has_prefix(path, "objects/"))
            return read_object(import, digest, err);
        if (g_hash_table_remove(import->awaited, path)) {
            g_hash_table_add(import->arrived, g_strdup(path));
            return (g_str_has_prefix(path, "layers/") ? read_layer : read_image)(import, entry,
                                                                                 digest, err);
        }
    }
    return error_set(err, ERROR_INVALID, "it has no place in a snapshot's archive");
}

/* The snapshot belongs to whoever imports it, whichever tenant has exported it. */
static const char *take_name(struct import *import)
{
    const char *colon = strchr(import->manifest->purpose, ':');
    const char *name = colon ? colon + 1 : "";
    g_autofree char *exporter = tenant_of(name);
    struct error ignored;

    if (exporter && text_check_name("a key's name", exporter, &ignored) == 0)
        name = tenant_unqualified(name);
    import->name = tenant_new_name(import->tenant, name);
    return import->name;
}

/* The name is checked as soon as it is known, so that a clash costs no more than the manifest. */
static int read_all(struct import *import, struct snapshot_request *request, struct error *err)
{
    struct unpacked_entry entry;

    for (int found; (found = unpack_next(import->archive, &entry, err)) != 0;) {
        bool first = !import->manifest;

        if (found < 0)
            return -1;
        if (read_entry(import, &entry, err) < 0)
            return error_wrap(err, "entry %.100s", entry.path);
        if (first && !request->name)
            request->name = take_name(import);
        if (first && snapshots_check_name(import->artifacts, request, err) < 0)
            return -1;
    }
    return import->manifest ? 0 : error_set(err, ERROR_INVALID, "it is empty");
}

static int check_object_came(const struct import *import, const char *digest, struct error *err)
{
    return object_writer_has(import->objects, digest)
               ? 0
               : error_set(err, ERROR_DAMAGED, "it lacks objects/%s", digest);
}

/*
 * The store must not make up for any part. If it did, to know a digest would be enough to read what
 * another client has stored, or to learn that it is there.
 */
static int check_complete(const struct import *import, struct error *err)
{
    const struct manifest *manifest = import->manifest;
    g_autoptr(GHashTable) objects = digest_set_new();
    GHashTableIter each;
    void *name;

    g_hash_table_iter_init(&each, import->awaited);
    if (g_hash_table_iter_next(&each, &name, NULL))
        return error_set(err, ERROR_DAMAGED, "it lacks %s", (const char *)name);
    if ((manifest_has_memory(manifest) &&
         check_object_came(import, manifest->memory.index.hex, err) < 0) ||
        manifest_list_objects(import->artifacts->store, manifest, objects, err) < 0)
        return -1;
    for (g_hash_table_iter_init(&each, objects); g_hash_table_iter_next(&each, &name, NULL);)
        if (check_object_came(import, name, err) < 0)
            return -1;
    return 0;
}

static json_t *import_archive(struct artifacts *artifacts, const char *tenant, int in,
                              struct snapshot_request request, struct error *err)
{
    STORE_SCOPE(artifacts->store);
    AUTO(import_clear)
    struct import import = { .artifacts = artifacts,
                             .tenant = tenant,
                             .archive = unpacker_new(UNPACK_MEMORY_BYTES, -1, err),
                             .folder = SCRATCH_NONE,
                             .objects = object_writer_new(artifacts->store),
                             .awaited = digest_set_new(),
                             .arrived = digest_set_new() };

    if (!import.archive || unpack_begin_stream(import.archive, UNPACK_TAR, in, err) < 0 ||
        scratch_create(&import.folder, artifacts->home->scratch, err) < 0 ||
        read_all(&import, &request, err) < 0 ||
        object_writer_finish(import.objects, &(uint64_t){ 0 }, err) < 0 ||
        check_complete(&import, err) < 0)
        return NULL;
    g_clear_pointer(&import.archive, unpacker_free);
    store_pin(import.manifest->kernel.hex);

    if (disks_keep_images(artifacts->store, import.folder.fd, err) < 0 ||
        snapshot_io_check_disk(artifacts->store, import.manifest, false, err) < 0 ||
        snapshot_io_check_memory(artifacts->store, import.manifest, err) < 0)
        return NULL;
    request.imported_bytes = import.bytes + import.image_bytes;
    /* Without its key, an imported snapshot cannot pass for the cached result of a build. */
    import.manifest->build.key = (struct digest){ 0 };
    return snapshots_commit(artifacts, import.manifest, &request, import.bytes, err);
}

json_t *transfer_import(struct artifacts *artifacts, const char *tenant, int in,
                        const struct snapshot_request *request, struct error *err)
{
    json_t *description = import_archive(artifacts, tenant, in, *request, err);

    if (!description)
        error_wrap(err, "import the archive");
    gc_collect_soon(artifacts);
    return description;
}
