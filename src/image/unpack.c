#include "image/unpack.h"

#include "base/file.h"
#include "base/socket.h"
#include "image/unpack_process.h"

#include <sys/stat.h>

/* Sizes and offsets stay so far below 2^63 that a few of them can be added. */
#define SIZE_MAX_BYTES (UINT64_C(1) << 60)

/*
 * An unpacker may keep the daemon waiting for this long, and earns a microsecond back with each
 * byte that it gives or takes. So its whole time is bounded by the limits on those bytes.
 */
#define PATIENCE_US (INT64_C(120) * G_USEC_PER_SEC)

enum { EXIT_WAIT_MS = 1000, PARTS_MAX = 4 };

struct unpacker {
    struct process process;
    int socket;
    int hangup_fd;
    int64_t patience_us;
    struct writer received;
    size_t consumed; /* of `received` */

    enum unpack_format format;
    int stream;           /* The input that the unpacker may ask for, or -1. */
    struct writer header; /* The fields of the present entry. */
    bool in_entry;
    uint64_t left; /* of the present entry's contents */
};

struct unpacker *unpacker_new(uint64_t memory_bytes, int hangup_fd, struct error *err)
{
    AUTO(unpacker_freep) struct unpacker *unpacker = g_new(struct unpacker, 1);

    *unpacker = (struct unpacker){
        .process = PROCESS_NONE, .hangup_fd = hangup_fd, .patience_us = PATIENCE_US, .stream = -1
    };
    unpacker->socket = unpack_process_start(memory_bytes, &unpacker->process, err);
    return unpacker->socket < 0 ? NULL : TAKE(unpacker);
}

void unpacker_free(struct unpacker *unpacker)
{
    closep(&unpacker->socket);
    process_kill(&unpacker->process);
    writer_clear(&unpacker->received);
    writer_clear(&unpacker->header);
    g_free(unpacker);
}

static int malformed(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "the process that unpacks it sent a malformed answer");
}

/* Adds to the `err` of a failed wait, read or write what has become of the process. */
static int explain(const struct unpacker *unpacker, struct error *err)
{
    char how[64] = "closed its socket";

    if (err->kind == ERROR_CANCELLED)
        return -1;
    if (err->kind == ERROR_TIMEOUT)
        return error_set(err, ERROR_TIMEOUT, "the process that unpacks it took too long");
    if (unpacker->process.pidfd >= 0)
        process_ended(&unpacker->process, EXIT_WAIT_MS, how, sizeof(how));
    return error_set(err, ERROR_INTERNAL, "the process that unpacks it %s", how);
}

static struct wait patience(const struct unpacker *unpacker)
{
    return (struct wait){ clock_monotonic_ms() + unpacker->patience_us / 1000,
                          unpacker->hangup_fd };
}

static void account(struct unpacker *unpacker, int64_t since_us, size_t bytes)
{
    int64_t earned_us = (int64_t)bytes - (clock_monotonic_us() - since_us);

    unpacker->patience_us = MIN(unpacker->patience_us + earned_us, PATIENCE_US);
}

static int send_bytes(struct unpacker *unpacker, const void *data, size_t size, int fd,
                      struct error *err)
{
    int64_t since_us = clock_monotonic_us();

    if (socket_send(unpacker->socket, data, size, fd, patience(unpacker), err) < 0)
        return explain(unpacker, err);
    account(unpacker, since_us, size);
    return 0;
}

static int send_input(struct unpacker *unpacker, const void *data, size_t size, struct error *err)
{
    if (send_bytes(unpacker, &(uint32_t){ (uint32_t)size }, sizeof(uint32_t), -1, err) < 0)
        return -1;
    return size ? send_bytes(unpacker, data, size, -1, err) : 0;
}

/* Consumes the next `size` bytes from the unpacker, which last until the next call. */
static int receive_bytes(struct unpacker *unpacker, size_t size, struct reader *out,
                         struct error *err)
{
    struct writer *received = &unpacker->received;

    while (received->size - unpacker->consumed < size) {
        int64_t since_us = clock_monotonic_us();

        writer_consume(received, unpacker->consumed);
        unpacker->consumed = 0;
        if (wait_fd(patience(unpacker), unpacker->socket, POLLIN, err) < 0)
            return explain(unpacker, err);

        ssize_t count =
            read(unpacker->socket, writer_extend(received, UNPACK_BLOCK_BYTES), UNPACK_BLOCK_BYTES);
        received->size -= UNPACK_BLOCK_BYTES - (size_t)MAX(count, 0);
        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            error_set(err, ERROR_INTERNAL, "it has gone");
            return explain(unpacker, err);
        }
        account(unpacker, since_us, (size_t)MAX(count, 0));
    }
    *out = (struct reader){ .data = received->data + unpacker->consumed, .size = size };
    unpacker->consumed += size;
    return 0;
}

/* Returns the type of the next record. */
static int receive_record(struct unpacker *unpacker, struct reader *fields, struct error *err)
{
    if (receive_bytes(unpacker, RECORD_HEADER_BYTES, fields, err) < 0)
        return -1;

    uint8_t type = get_u8(fields);
    uint32_t size = get_u32(fields);
    if (size > RECORD_MAX_BYTES || (type == RECORD_DATA && size == 0))
        return malformed(err);
    if (receive_bytes(unpacker, size, fields, err) < 0)
        return -1;
    if (type != RECORD_FAILED)
        return type;

    enum error_kind kind = get_u8(fields) == ERROR_LIMIT ? ERROR_LIMIT : ERROR_INVALID;
    return error_set(err, kind, "%.500s", get_text(fields));
}

static int pass_stream_on(struct unpacker *unpacker, struct error *err)
{
    g_autofree void *block = g_malloc(UNPACK_BLOCK_BYTES);
    ssize_t count = TEMP_FAILURE_RETRY(read(unpacker->stream, block, UNPACK_BLOCK_BYTES));

    if (count < 0)
        return error_sys(err, errno, "read it");
    if (count == 0)
        unpacker->stream = -1;
    return send_input(unpacker, block, (size_t)count, err);
}

/* As receive_record, and answers each request for more of the stream. */
static int receive(struct unpacker *unpacker, struct reader *fields, struct error *err)
{
    int type;

    while ((type = receive_record(unpacker, fields, err)) == RECORD_NEEDS_INPUT &&
           unpacker->stream >= 0)
        if (pass_stream_on(unpacker, err) < 0)
            return -1;
    return type;
}

int unpack_begin(struct unpacker *unpacker, enum unpack_format format, const struct blob *blob,
                 struct error *err)
{
    const struct unpack_job job = { format, (uint64_t)blob->offset, blob->size };

    unpacker->format = format;
    unpacker->stream = -1;
    return send_bytes(unpacker, &job, sizeof(job), blob->fd, err);
}

int unpack_begin_file(struct unpacker *unpacker, enum unpack_format format, int dir,
                      const char *name, struct error *err)
{
    AUTO(blob_close) struct blob file = { .fd = file_open(dir, name, err) };

    if (file.fd < 0)
        return -1;
    file.size = (uint64_t)lseek(file.fd, 0, SEEK_END);
    return unpack_begin(unpacker, format, &file, err);
}

int unpack_begin_stream(struct unpacker *unpacker, enum unpack_format format, int fd,
                        struct error *err)
{
    int result = unpack_begin(unpacker, format, &(struct blob){ -1, .size = UINT64_MAX }, err);

    unpacker->stream = fd;
    return result;
}

struct unpacker *unpack_open(enum unpack_format format, const struct blob *blob, int hangup_fd,
                             struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpacker_new(UNPACK_MEMORY_BYTES, hangup_fd, err);

    return !unpacker || unpack_begin(unpacker, format, blob, err) < 0 ? NULL : TAKE(unpacker);
}

static bool has_type(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
           S_ISFIFO(mode) || S_ISSOCK(mode);
}

static int decode_entry(struct reader in, struct unpacked_entry *out, struct error *err)
{
    uint8_t flags = get_u8(&in);
    const char *path = get_text(&in);
    const char *hard_link = get_text(&in);
    const char *link = get_text(&in);
    mode_t mode = get_u32(&in) & (S_IFMT | ALLPERMS);

    *out = (struct unpacked_entry){ .path = path,
                                    .hard_link = flags & ENTRY_IS_HARD_LINK ? hard_link : NULL,
                                    .link = S_ISLNK(mode) ? link : NULL,
                                    .mode = mode,
                                    .is_compressed = flags & ENTRY_IS_COMPRESSED,
                                    .has_acl = flags & ENTRY_HAS_ACL };
    out->uid = (int64_t)get_u64(&in);
    out->gid = (int64_t)get_u64(&in);
    out->mtime = (int64_t)get_u64(&in);
    out->device = get_u64(&in);
    out->size = get_u64(&in);
    out->offset = get_u64(&in);
    out->attributes = in;
    for (size_t size; in.size > 0 && !in.bad; get_bytes(&in, &size))
        get_text(&in);
    if (in.bad || out->offset > SIZE_MAX_BYTES)
        return malformed(err);
    if (out->hard_link || !S_ISREG(mode))
        out->size = 0;
    if (out->size > SIZE_MAX_BYTES || (!out->hard_link && !has_type(mode)))
        return error_set(err, ERROR_INVALID, "the entry '%.300s' has an impossible size or type",
                         path);
    return 0;
}

int unpack_next(struct unpacker *unpacker, struct unpacked_entry *out, struct error *err)
{
    struct unpacked_block unread;
    struct reader fields;

    while (unpacker->in_entry)
        if (unpack_read(unpacker, &unread, err) < 0)
            return -1;

    int type = receive(unpacker, &fields, err);
    if (type != RECORD_ENTRY)
        return type < 0 ? -1 : type == RECORD_END ? 0 : malformed(err);
    unpacker->header.size = 0;
    put_raw(&unpacker->header, fields.data, fields.size);
    fields.data = unpacker->header.data;
    if (decode_entry(fields, out, err) < 0)
        return -1;
    unpacker->in_entry = true;
    unpacker->left = unpacker->format == UNPACK_RAW       ? SIZE_MAX_BYTES
                     : unpacker->format == UNPACK_LISTING ? 0
                                                          : out->size;
    return 1;
}

int unpack_end(struct unpacker *unpacker, struct error *err)
{
    struct unpacked_entry entry;
    int found = unpack_next(unpacker, &entry, err);

    return found > 0 ? malformed(err) : found;
}

int unpack_read(struct unpacker *unpacker, struct unpacked_block *out, struct error *err)
{
    struct reader fields;

    if (!unpacker->in_entry)
        return 0;

    int type = receive(unpacker, &fields, err);
    if (type < 0)
        return -1;
    if (type == RECORD_CLOSE && (unpacker->left == 0 || unpacker->format == UNPACK_RAW)) {
        unpacker->in_entry = false;
        return 0;
    }
    *out = type == RECORD_DATA ? (struct unpacked_block){ fields.data, fields.size }
                               : (struct unpacked_block){ NULL, get_u64(&fields) };
    if ((type != RECORD_DATA && type != RECORD_HOLE) || out->size == 0 ||
        out->size > unpacker->left)
        return malformed(err);
    unpacker->left -= out->size;
    return 1;
}

GBytes *unpack_read_all(struct unpacker *unpacker, size_t max_bytes, struct error *err)
{
    g_autoptr(GString) all = g_string_new(NULL);
    struct unpacked_block block;
    int found;

    while ((found = unpack_read(unpacker, &block, err)) > 0) {
        size_t end = all->len;

        if (block.size > max_bytes - end) {
            error_set(err, ERROR_LIMIT, "it unpacks to more than the limit of %zu bytes",
                      max_bytes);
            return NULL;
        }
        if (block.data)
            g_string_append_len(all, (const char *)block.data, (gssize)block.size);
        else
            memset(g_string_set_size(all, end + block.size)->str + end, 0, block.size);
    }
    return found < 0 ? NULL : g_string_free_to_bytes(TAKE(all));
}

GHashTable *unpack_read_parts(struct unpacker *unpacker, size_t max_bytes, struct error *err)
{
    g_autoptr(GHashTable) parts =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    struct unpacked_entry entry;
    int found;

    for (int count = 0; (found = unpack_next(unpacker, &entry, err)) > 0 && count < PARTS_MAX;
         count++) {
        GBytes *part = unpack_read_all(
            unpacker, count == 0 ? max_bytes : (size_t)KERNEL_CONFIG_MAX_BYTES, err);

        if (!part)
            return NULL;
        g_hash_table_insert(parts, g_strdup(entry.path), part);
    }
    if (found > 0 || (found == 0 && !g_hash_table_contains(parts, UNPACKED_ELF)))
        found = malformed(err);
    return found < 0 ? NULL : TAKE(parts);
}

/* Passes data to `sink`, which may be NULL if none is due, up to a record of the type `last`. */
static int drain(struct unpacker *unpacker, int last, unpack_sink *sink, void *context,
                 struct error *err)
{
    struct reader fields;
    int type;

    while ((type = receive_record(unpacker, &fields, err)) == RECORD_DATA && sink)
        if (sink(context, fields.data, fields.size, err) < 0)
            return -1;
    return type < 0 ? -1 : type == last ? 0 : malformed(err);
}

struct unpacker *unpack_gzip_new(int hangup_fd, struct error *err)
{
    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpacker_new(UNPACK_MEMORY_BYTES, hangup_fd, err);

    if (!unpacker || unpack_begin_stream(unpacker, UNPACK_GZIP, -1, err) < 0 ||
        drain(unpacker, RECORD_NEEDS_INPUT, NULL, NULL, err) < 0)
        return NULL;
    return TAKE(unpacker);
}

int unpack_gzip_feed(struct unpacker *unpacker, const void *data, size_t size, unpack_sink *sink,
                     void *context, struct error *err)
{
    for (size_t done = 0; done < size; done += UNPACK_BLOCK_BYTES)
        if (send_input(unpacker, (const char *)data + done, MIN(size - done, UNPACK_BLOCK_BYTES),
                       err) < 0 ||
            drain(unpacker, RECORD_NEEDS_INPUT, sink, context, err) < 0)
            return -1;
    return 0;
}

int unpack_gzip_end(struct unpacker *unpacker, struct error *err)
{
    return send_input(unpacker, NULL, 0, err) < 0 ? -1
                                                  : drain(unpacker, RECORD_END, NULL, NULL, err);
}
