#include "image/unpacker/decompress.h"

struct archive *decompress_reader_new(void)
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

int decompress_failed(struct archive *archive, struct error *err)
{
    const char *why = archive_error_string(archive);

    return error_set(err, ERROR_INVALID, "it is damaged or truncated (%s)",
                     why ? why : "it ends early");
}

GBytes *decompress_bytes(const void *data, size_t size, size_t max_bytes, struct error *err)
{
    AUTO(archive_read_freep) struct archive *archive = decompress_reader_new();
    g_autoptr(GString) plain = g_string_new(NULL);
    struct archive_entry *entry;
    char block[64 * 1024];
    ssize_t count = -1;

    archive_read_support_format_raw(archive);
    if (archive_read_open_memory(archive, data, size) == ARCHIVE_OK &&
        archive_read_next_header(archive, &entry) == ARCHIVE_OK)
        while ((count = archive_read_data(archive, block, sizeof(block))) > 0 &&
               (size_t)count <= max_bytes - plain->len)
            g_string_append_len(plain, block, count);
    if (count < 0)
        decompress_failed(archive, err);
    if (count > 0)
        error_set(err, ERROR_LIMIT, "it unpacks to more than the limit of %zu bytes", max_bytes);
    return count == 0 ? g_string_free_to_bytes(TAKE(plain)) : NULL;
}
