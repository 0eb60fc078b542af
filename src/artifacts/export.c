#include "artifacts/transfer.h"
#include "base/io.h"
#include "image/unpack.h"
#include "store/disks.h"
#include "vm/snapshot_io.h"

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

    /* libarchive must be handed the holes too. It does not look at them, so they are not read. */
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

static int add_parts(struct archive *archive, struct store *store, const struct manifest *manifest,
                     struct error *err)
{
    g_autofree char *text = manifest_encode(manifest);
    g_autoptr(GHashTable) layers = digest_set_new();
    g_autoptr(GHashTable) objects = digest_set_new();
    GHashTableIter each;
    void *digest;

    manifest_list_layers(manifest, layers);
    if (manifest_list_objects(store, manifest, objects, err) < 0 ||
        add_bytes(archive, "manifests/", digest_of(text, strlen(text)).hex, text, strlen(text),
                  err) < 0 ||
        add_disk(archive, store, DISK_IMAGE, manifest->image.hex, err) < 0)
        return -1;
    for (g_hash_table_iter_init(&each, layers); g_hash_table_iter_next(&each, &digest, NULL);)
        if (add_disk(archive, store, DISK_LAYER, digest, err) < 0)
            return -1;
    for (g_hash_table_iter_init(&each, objects); g_hash_table_iter_next(&each, &digest, NULL);) {
        g_autoptr(GBytes) object = store_get(store, digest, err);
        if (!object || add_bytes(archive, "objects/", digest, g_bytes_get_data(object, NULL),
                                 g_bytes_get_size(object), err) < 0)
            return -1;
    }
    return 0;
}

int transfer_export(struct host *host, const char *name, int out, struct error *err)
{
    STORE_LOCKED(host->store);
    AUTO(manifest_freep) struct manifest *manifest = snapshots_verify(host, name, err);

    if (!manifest)
        return -1;

    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    archive_write_set_format_pax_restricted(archive);
    archive_write_set_bytes_per_block(archive, BLOCK_BYTES);
    archive_write_set_bytes_in_last_block(archive, 1);
    if (archive_write_open_fd(archive, out) != ARCHIVE_OK)
        return write_failed(archive, err);
    if (add_parts(archive, host->store, manifest, err) < 0) {
        archive_write_fail(archive);
        return -1;
    }
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : write_failed(archive, err);
}
