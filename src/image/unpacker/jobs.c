#include "image/unpacker/jobs.h"

#include "image/unpacker/channel.h"
#include "image/unpacker/decompress.h"
#include "image/unpacker/kernel_file.h"

#include <archive_entry.h>
#include <zlib.h>

enum { GZIP_WINDOW = MAX_WBITS + 16 };

static la_ssize_t on_read(struct archive *archive, void *data, const void **block)
{
    struct channel *channel = data;
    ssize_t count = channel_read(channel);

    if (count < 0)
        archive_set_error(archive, errno, "%s", strerror(errno));
    *block = channel->block;
    return count;
}

static la_int64_t on_skip(struct archive *archive G_GNUC_UNUSED, void *channel, la_int64_t wanted)
{
    return (la_int64_t)channel_skip(channel, (uint64_t)wanted);
}

/* `archive` is NULL for an entry that is from none. */
static int put_header(struct channel *channel, struct archive *archive, struct archive_entry *entry,
                      struct error *err)
{
    AUTO(writer_clear) struct writer fields = { 0 };
    bool is_compressed = archive && archive_filter_code(archive, 0) != ARCHIVE_FILTER_NONE;
    const void *value;
    const char *name;
    size_t size;

    put_u8(&fields, (archive_entry_hardlink(entry) ? ENTRY_IS_HARD_LINK : 0) |
                        (archive_entry_acl_types(entry) ? ENTRY_HAS_ACL : 0) |
                        (is_compressed ? ENTRY_IS_COMPRESSED : 0));
    put_text(&fields, archive_entry_pathname(entry));
    put_text(&fields, archive_entry_hardlink(entry));
    put_text(&fields, archive_entry_symlink(entry));
    put_u32(&fields, archive_entry_mode(entry));
    put_u64(&fields, (uint64_t)archive_entry_uid(entry));
    put_u64(&fields, (uint64_t)archive_entry_gid(entry));
    put_u64(&fields, (uint64_t)archive_entry_mtime(entry));
    put_u64(&fields, archive_entry_rdev(entry));
    put_u64(&fields, (uint64_t)archive_entry_size(entry));
    put_u64(&fields, archive ? (uint64_t)archive_filter_bytes(archive, 0) : 0);
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        put_text(&fields, name);
        put_bytes(&fields, value, size);
    }
    if (fields.size > RECORD_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "an entry's names and attributes may take %d bytes",
                         RECORD_MAX_BYTES);
    channel_put(channel, RECORD_ENTRY, fields.data, fields.size);
    return 0;
}

static void put_hole(struct channel *channel, la_int64_t size)
{
    AUTO(writer_clear) struct writer fields = { 0 };

    if (size <= 0)
        return;
    put_u64(&fields, (uint64_t)size);
    channel_put(channel, RECORD_HOLE, fields.data, fields.size);
}

static int put_contents(struct channel *channel, struct archive *archive,
                        struct archive_entry *entry, struct error *err)
{
    la_int64_t size = channel->job.format == UNPACK_RAW ? INT64_MAX : archive_entry_size(entry);
    la_int64_t end = 0;
    la_int64_t offset;
    const void *block;
    size_t count;
    int result;

    while ((result = archive_read_data_block(archive, &block, &count, &offset)) == ARCHIVE_OK) {
        if (count == 0)
            continue;
        if (offset < end || offset > size || count > (uint64_t)(size - offset))
            return error_set(err, ERROR_INVALID, "it has data out of order, or beyond its size");
        put_hole(channel, offset - end);
        channel_put_data(channel, block, count);
        end = offset + (la_int64_t)count;
    }
    if (result != ARCHIVE_EOF)
        return decompress_failed(archive, err);
    put_hole(channel, channel->job.format == UNPACK_RAW ? 0 : size - end);
    return 0;
}

/* ARCHIVE_WARN means that a name is not in the locale's character set. Its bytes are intact. */
static int put_entries(struct channel *channel, struct archive *archive, struct error *err)
{
    struct archive_entry *entry;

    for (int result; (result = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF;) {
        if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !archive_entry_pathname(entry))
            return decompress_failed(archive, err);

        bool has_contents = channel->job.format != UNPACK_LISTING &&
                            archive_entry_filetype(entry) == AE_IFREG &&
                            !archive_entry_hardlink(entry);
        if (put_header(channel, archive, entry, err) < 0 ||
            (has_contents && put_contents(channel, archive, entry, err) < 0))
            return -1;
        channel_put(channel, RECORD_CLOSE, NULL, 0);
    }
    return 0;
}

static int read_archive(struct channel *channel, struct error *err)
{
    AUTO(archive_read_freep) struct archive *archive = decompress_reader_new();

    (channel->job.format == UNPACK_RAW ? archive_read_support_format_raw
                                       : archive_read_support_format_tar)(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open2(archive, channel, NULL, on_read, on_skip, NULL) == ARCHIVE_OK)
        return put_entries(channel, archive, err);
    if (channel->job.format == UNPACK_RAW)
        return decompress_failed(archive, err);
    return error_set(err, ERROR_INVALID, "it is not a tar archive (%s)",
                     archive_error_string(archive) ? archive_error_string(archive)
                                                   : "it ends early");
}

static la_ssize_t on_read_member(struct archive *inner, void *outer, const void **block)
{
    la_int64_t offset;
    size_t count = 0;
    int result = archive_read_data_block(outer, block, &count, &offset);

    if (result >= ARCHIVE_OK)
        return result == ARCHIVE_EOF ? 0 : (la_ssize_t)count;
    archive_copy_error(inner, outer);
    return -1;
}

static int read_package(struct channel *channel, struct error *err)
{
    AUTO(archive_read_freep) struct archive *outer = archive_read_new();
    AUTO(archive_read_freep) struct archive *inner = decompress_reader_new();
    struct archive_entry *entry;

    archive_read_support_format_ar(outer);
    archive_read_support_format_tar(inner);
    if (archive_read_open2(outer, channel, NULL, on_read, on_skip, NULL) != ARCHIVE_OK)
        return decompress_failed(outer, err);
    while (archive_read_next_header(outer, &entry) == ARCHIVE_OK) {
        const char *member = archive_entry_pathname(entry);

        if (member && g_str_has_prefix(member, "data.tar"))
            return archive_read_open(inner, outer, NULL, on_read_member, NULL) == ARCHIVE_OK
                       ? put_entries(channel, inner, err)
                       : decompress_failed(inner, err);
    }
    return decompress_failed(outer, err);
}

/* libarchive would pass on what is not gzip, and does not check gzip's checksums. */
static int read_gzip(struct channel *channel, struct error *err)
{
    AUTO(inflateEnd) z_stream stream = { 0 };
    g_autofree uint8_t *block = g_malloc(UNPACK_BLOCK_BYTES);
    int result = inflateInit2(&stream, GZIP_WINDOW);

    for (ssize_t count; (count = channel_read(channel)) > 0;) {
        stream.next_in = channel->block;
        stream.avail_in = (unsigned)count;
        do {
            if (result == Z_STREAM_END)
                inflateReset(&stream);
            stream.next_out = block;
            stream.avail_out = UNPACK_BLOCK_BYTES;
            result = inflate(&stream, Z_NO_FLUSH);
            if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
                return error_set(err, ERROR_INVALID, "the body is not proper gzip: %s",
                                 stream.msg ? stream.msg : "it cannot be read");
            channel_put_data(channel, block, UNPACK_BLOCK_BYTES - stream.avail_out);
        } while (stream.avail_in > 0 || (stream.avail_out == 0 && result != Z_STREAM_END));
    }
    return result == Z_STREAM_END
               ? 0
               : error_set(err, ERROR_INVALID, "the body is not proper gzip: it ends early");
}

static void put_part(struct channel *channel, const char *name, const void *data, size_t size)
{
    struct archive_entry *entry = archive_entry_new();
    struct error ignored;

    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, (la_int64_t)size);
    put_header(channel, NULL, entry, &ignored);
    archive_entry_free(entry);
    channel_put_data(channel, data, size);
    channel_put(channel, RECORD_CLOSE, NULL, 0);
}

static GBytes *read_whole(struct channel *channel, size_t max_bytes, struct error *err)
{
    if (channel->job.size > max_bytes) {
        error_set(err, ERROR_LIMIT, "it is over the limit of %zu bytes", max_bytes);
        return NULL;
    }

    g_autoptr(GString) file = g_string_sized_new(channel->job.size);
    for (ssize_t count; (count = channel_read(channel)) != 0;) {
        if (count < 0) {
            error_sys(err, errno, "read it");
            return NULL;
        }
        g_string_append_len(file, (const char *)channel->block, count);
    }
    return g_string_free_to_bytes(TAKE(file));
}

static int read_kernel(struct channel *channel, struct error *err)
{
    g_autoptr(GBytes) file = read_whole(channel, KERNEL_MAX_BYTES, err);
    g_autoptr(GBytes) elf = file ? kernel_file_to_elf(file, err) : NULL;

    if (!elf)
        return -1;

    g_autofree char *release = kernel_file_release(elf);
    g_autoptr(GBytes) config = kernel_file_config(elf);
    if (!release)
        return error_set(err, ERROR_INVALID, "it is an ELF file, but not a Linux kernel");
    put_part(channel, UNPACKED_ELF, g_bytes_get_data(elf, NULL), g_bytes_get_size(elf));
    put_part(channel, UNPACKED_RELEASE, release, strlen(release));
    if (config)
        put_part(channel, UNPACKED_CONFIG, g_bytes_get_data(config, NULL),
                 g_bytes_get_size(config));
    if (kernel_file_has_pvh_entry(elf))
        put_part(channel, UNPACKED_PVH_ENTRY, NULL, 0);
    return 0;
}

static int read_module(struct channel *channel, struct error *err)
{
    g_autoptr(GBytes) file = read_whole(channel, KERNEL_MODULE_MAX_BYTES, err);
    g_autoptr(GBytes) elf =
        file ? decompress_bytes(g_bytes_get_data(file, NULL), g_bytes_get_size(file),
                                KERNEL_MODULE_MAX_BYTES, err)
             : NULL;
    g_autofree char *depends = elf ? kernel_module_depends(elf, err) : NULL;

    if (!depends)
        return -1;
    put_part(channel, UNPACKED_ELF, g_bytes_get_data(elf, NULL), g_bytes_get_size(elf));
    put_part(channel, UNPACKED_DEPENDS, depends, strlen(depends));
    return 0;
}

static void put_failure(struct channel *channel, const struct error *err)
{
    AUTO(writer_clear) struct writer fields = { 0 };

    put_u8(&fields, (uint8_t)err->kind);
    put_text(&fields, err->message);
    channel_put(channel, RECORD_FAILED, fields.data, fields.size);
    channel_flush(channel);
}

void jobs_serve(int socket)
{
    static int (*const readers[])(struct channel *, struct error *) = {
        [UNPACK_TAR] = read_archive,     [UNPACK_LISTING] = read_archive,
        [UNPACK_RAW] = read_archive,     [UNPACK_GZIP] = read_gzip,
        [UNPACK_PACKAGE] = read_package, [UNPACK_KERNEL] = read_kernel,
        [UNPACK_MODULE] = read_module,
    };
    g_autofree struct channel *channel = g_new0(struct channel, 1);
    struct error err;

    channel->socket = socket;
    channel->file = -1;
    while (channel_await_job(channel) && channel->job.format < COUNT_OF(readers)) {
        if (readers[channel->job.format](channel, &err) < 0) {
            put_failure(channel, &err);
            break;
        }
        channel_put(channel, RECORD_END, NULL, 0);
    }
    closep(&channel->file);
    writer_clear(&channel->records);
}
