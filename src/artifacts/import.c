#include "artifacts/gc.h"
#include "artifacts/library.h"
#include "artifacts/transfer.h"
#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"
#include "image/unpack.h"
#include "store/disks.h"
#include "vm/snapshot_io.h"

#include <fcntl.h>

#define DISK_MAX_BYTES (INT64_C(2) << 40)
#define IMAGE_MAX_BYTES (INT64_C(256) << 30)

enum { BLOCK_BYTES = 256 * 1024 };

struct import {
    struct host *host;
    struct archive *archive;
    struct scratch folder;
    struct manifest *manifest;
    struct spec spec;
    GHashTable *layers; /* those that the manifest names */
    bool has_image;     /* in `folder`, until all else has passed */
    uint64_t added;
};

static void import_clear(struct import *import)
{
    archive_read_free(import->archive);
    scratch_discard(&import->folder);
    g_clear_pointer(&import->manifest, manifest_free);
    spec_clear(&import->spec);
    g_hash_table_unref(import->layers);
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
    g_autoptr(GBytes) bytes = unpack_entry(import->archive, max_bytes, err);

    if (!bytes ||
        expect_digest(digest, digest_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)),
                      err) < 0)
        return NULL;
    return TAKE(bytes);
}

/* Its memory holds a running kernel, which this host has no other way to judge. */
static int check_kernel(struct import *import, struct error *err)
{
    AUTO_JSON *kernels = library_list_kernels(import->host, err);
    const json_t *kernel;
    size_t i;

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
    manifest_list_layers(import->manifest, import->layers);
    return manifest_has_memory(import->manifest) ? check_kernel(import, err) : 0;
}

/* Returns a descriptor for a new file in the import's folder. Holes stay holes. */
static int read_file(struct import *import, struct archive_entry *entry, const char *name,
                     int64_t max_bytes, struct error *err)
{
    int64_t size = archive_entry_size(entry);
    AUTO(closep) int fd = file_create(import->folder.fd, name, err);
    const void *block;
    size_t count;
    la_int64_t offset;
    int result;

    if (fd < 0)
        return -1;
    if (size < 0 || size > max_bytes)
        return error_set(err, ERROR_LIMIT, "it has %ld bytes, and the limit is %ld", size,
                         max_bytes);
    while ((result = archive_read_data_block(import->archive, &block, &count, &offset)) ==
           ARCHIVE_OK) {
        if (offset < 0 || offset > size || count > (uint64_t)(size - offset))
            return error_set(err, ERROR_DAMAGED, "it has data beyond its size");
        if (store_check_free(import->host->store, count, err) < 0)
            return -1;
        if (io_pwrite_all(fd, block, count, offset) < 0)
            return error_sys(err, errno, "write it");
    }
    if (result != ARCHIVE_EOF)
        return unpack_failed(import->archive, err);
    return ftruncate(fd, size) < 0 ? error_sys(err, errno, "write it") : take_fd(&fd);
}

static int read_image(struct import *import, struct archive_entry *entry, const char *digest,
                      struct error *err)
{
    AUTO(closep) int fd = read_file(import, entry, digest, IMAGE_MAX_BYTES, err);
    struct digest found;

    if (fd < 0 || digest_file(fd, &found, err) < 0 || expect_digest(digest, found, err) < 0)
        return -1;
    import->has_image = true;
    return 0;
}

static int read_layer(struct import *import, struct archive_entry *entry, const char *digest,
                      struct error *err)
{
    AUTO(closep) int fd = read_file(import, entry, "layer", DISK_MAX_BYTES, err);
    struct digest found;

    unlinkat(import->folder.fd, "layer", 0);
    if (fd < 0 || disks_put_layer(import->host->store, fd, &found, &import->added, err) < 0)
        return -1;
    return expect_digest(digest, found, err);
}

static int read_object(struct import *import, const char *digest, struct error *err)
{
    g_autoptr(GBytes) bytes = read_small(import, digest, STORE_OBJECT_MAX_BYTES, err);
    struct digest stored;

    return bytes ? store_put(import->host->store, g_bytes_get_data(bytes, NULL),
                             g_bytes_get_size(bytes), &stored, &import->added, err)
                 : -1;
}

/* No name from the archive is used as a path unless it is a digest. */
static int read_entry(struct import *import, struct archive_entry *entry, const char *path,
                      struct error *err)
{
    const char *digest = strchr(path, '/') ? strchr(path, '/') + 1 : "";

    if (archive_entry_filetype(entry) == AE_IFREG && digest_is_valid(digest)) {
        if (!import->manifest && g_str_has_prefix(path, "manifests/"))
            return read_manifest(import, digest, err);
        if (import->manifest && g_str_has_prefix(path, "objects/"))
            return read_object(import, digest, err);
        if (g_str_has_prefix(path, "layers/") && g_hash_table_contains(import->layers, digest))
            return read_layer(import, entry, digest, err);
        if (g_str_has_prefix(path, "images/") && !g_strcmp0(digest, import->spec.image_digest))
            return read_image(import, entry, digest, err);
    }
    return error_set(err, ERROR_INVALID, "it has no place in a snapshot's archive");
}

/* The name is checked as soon as it is known, so that a clash costs no more than the manifest. */
static int read_all(struct import *import, struct snapshot_request *request, struct error *err)
{
    struct archive_entry *entry;

    for (int result; (result = archive_read_next_header(import->archive, &entry)) != ARCHIVE_EOF;) {
        const char *path = result == ARCHIVE_OK ? archive_entry_pathname(entry) : NULL;
        bool first = !import->manifest;

        if (!path)
            return unpack_failed(import->archive, err);
        if (read_entry(import, entry, path, err) < 0)
            return error_wrap(err, "entry %.100s", path);
        if (first && !request->name)
            request->name = strchrnul(import->manifest->purpose, ':');
        if (first && request->name[0] == ':')
            request->name++;
        if (first && snapshots_check_name(import->host, request, err) < 0)
            return -1;
    }
    return import->manifest ? 0 : error_set(err, ERROR_INVALID, "it is empty");
}

static json_t *import_held(struct host *host, int in, struct snapshot_request request,
                           struct error *err)
{
    STORE_LOCKED(host->store);
    AUTO(import_clear)
    struct import import = { .host = host,
                             .archive = unpack_reader_new(),
                             .folder = SCRATCH_NONE,
                             .layers = digest_set_new() };

    archive_read_support_format_tar(import.archive);
    if (archive_read_open_fd(import.archive, in, BLOCK_BYTES) != ARCHIVE_OK) {
        unpack_failed(import.archive, err);
        return NULL;
    }
    if (scratch_create(&import.folder, host->home->scratch, err) < 0 ||
        read_all(&import, &request, err) < 0)
        return NULL;

    /* Until the snapshot has its row, a sweep would take the image for unused. */
    LOCKED(&host->library_lock);
    g_autofree char *name = g_strdup(request.name);
    const char *image = import.spec.image_digest;
    AUTO(closep) int present = disks_open(host->store, DISK_IMAGE, image, false, err);
    if (present < 0 && import.has_image &&
        renameat(import.folder.fd, image, host->home->images, image) < 0) {
        error_sys(err, errno, "store the image");
        return NULL;
    }
    if (snapshot_io_check_disk(host->store, import.manifest, false, err) < 0 ||
        snapshot_io_check_memory(host->store, import.manifest, err) < 0)
        return NULL;
    request.name = name; /* it may have pointed into the purpose, which is about to be replaced */
    /* Or an archive could pass for the result of any build. */
    import.manifest->build.key = (struct digest){ 0 };
    return snapshots_commit(host, import.manifest, &request, import.added, err);
}

json_t *transfer_import(struct host *host, int in, const struct snapshot_request *request,
                        struct error *err)
{
    json_t *description = import_held(host, in, *request, err);

    if (!description)
        error_wrap(err, "import the archive");
    gc_collect_soon(host);
    return description;
}
