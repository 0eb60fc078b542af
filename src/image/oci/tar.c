#include "image/oci/tar.h"

#include "base/io.h"

enum { BLOCK_BYTES = 256 * 1024 };

struct reading {
    const struct blob *blob;
    uint64_t done;
    char block[BLOCK_BYTES];
};

static la_ssize_t on_read(struct archive *archive, void *data, const void **block)
{
    struct reading *reading = data;
    const struct blob *blob = reading->blob;
    ssize_t count =
        io_pread_all(blob->fd, reading->block, MIN(blob->size - reading->done, BLOCK_BYTES),
                     blob->offset + (off_t)reading->done);

    if (count < 0)
        archive_set_error(archive, errno, "%s", g_strerror(errno));
    reading->done += (uint64_t)MAX(count, 0);
    *block = reading->block;
    return count;
}

static la_int64_t on_skip(struct archive *archive, void *data, la_int64_t wanted)
{
    struct reading *reading = data;
    uint64_t count = MIN((uint64_t)wanted, reading->blob->size - reading->done);

    (void)archive;
    reading->done += count;
    return (la_int64_t)count;
}

static int on_close(struct archive *archive, void *data)
{
    (void)archive;
    g_free(data);
    return ARCHIVE_OK;
}

struct archive *tar_open(const struct blob *blob, bool raw, struct error *err)
{
    AUTO(archive_read_freep) struct archive *archive = unpack_reader_new();
    struct reading *reading = g_new(struct reading, 1);

    reading->blob = blob;
    reading->done = 0;
    (raw ? archive_read_support_format_raw : archive_read_support_format_tar)(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open2(archive, reading, NULL, on_read, on_skip, on_close) == ARCHIVE_OK)
        return TAKE(archive);
    error_set(err, ERROR_INVALID, "it is not a tar archive (%s)",
              archive_error_string(archive) ? archive_error_string(archive) : "it ends early");
    return NULL;
}

/* ARCHIVE_WARN means that a name is not in the locale's character set. Its bytes are intact. */
int tar_next(struct archive *archive, struct archive_entry **entry, struct error *err)
{
    int result = archive_read_next_header(archive, entry);

    if (result == ARCHIVE_EOF)
        return 0;
    if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !archive_entry_pathname(*entry))
        return unpack_failed(archive, err);
    return 1;
}

char *tar_clean_path(const char *path)
{
    g_autoptr(GString) clean = g_string_new(NULL);

    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0) {
            const char *slash = strrchr(clean->str, '/');

            if (clean->len == 0)
                return NULL;
            g_string_truncate(clean, slash ? (size_t)(slash - clean->str) : 0);
        } else if (length != 1 || *path != '.') {
            g_string_append_len(g_string_append(clean, clean->len ? "/" : ""), path,
                                (gssize)length);
        }
    }
    return g_string_free(TAKE(clean), FALSE);
}
