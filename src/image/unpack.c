#include "image/unpack.h"

struct archive *unpack_reader_new(void)
{
    struct archive *archive = archive_read_new();

    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_lzma(archive);
    archive_read_support_filter_lz4(archive);
    archive_read_support_filter_zstd(archive);
    return archive;
}

int unpack_failed(struct archive *archive, struct error *err)
{
    const char *why = archive_error_string(archive);

    return error_set(err, ERROR_INVALID, "it is damaged or truncated (%s)",
                     why ? why : "it ends early");
}

GBytes *unpack_entry(struct archive *archive, size_t max_bytes, struct error *err)
{
    g_autoptr(GString) data = g_string_new(NULL);
    char block[64 * 1024];

    for (ssize_t count; (count = archive_read_data(archive, block, sizeof(block))) != 0;) {
        if (count < 0) {
            unpack_failed(archive, err);
            return NULL;
        }
        if ((size_t)count > max_bytes - data->len) {
            error_set(err, ERROR_LIMIT, "it unpacks to more than the limit of %zu bytes",
                      max_bytes);
            return NULL;
        }
        g_string_append_len(data, block, count);
    }
    return g_string_free_to_bytes(TAKE(data));
}

GBytes *unpack_stream(const void *data, size_t size, size_t max_bytes, struct error *err)
{
    AUTO(archive_read_freep) struct archive *archive = unpack_reader_new();
    struct archive_entry *entry;

    archive_read_support_format_raw(archive);
    if (archive_read_open_memory(archive, data, size) != ARCHIVE_OK ||
        archive_read_next_header(archive, &entry) != ARCHIVE_OK) {
        unpack_failed(archive, err);
        return NULL;
    }
    return unpack_entry(archive, max_bytes, err);
}
