#include "store/pack.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zstd.h>

#define MAGIC UINT64_C(0x72616d6574706b32) /* "rametpk2" */

enum {
    ENTRY_BYTES = BLAKE3_OUT_LEN + 12,
    FOOTER_BYTES = 12,
    MAX_ENTRIES = 1024 * 1024,
    /* The negative levels use no Huffman codes, which makes decompression twice as fast. */
    LEVEL = -1,
};

static void free_compressor(void *context)
{
    ZSTD_freeCCtx(context);
}

static void free_decompressor(void *context)
{
    ZSTD_freeDCtx(context);
}

/* A context costs more to make than a chunk does to compress, so each thread keeps its own. */
static GPrivate compressor = G_PRIVATE_INIT(free_compressor);
static GPrivate decompressor = G_PRIVATE_INIT(free_decompressor);

GBytes *pack_encode(const void *data, size_t size)
{
    g_autofree void *frame = g_malloc(size);

    if (!g_private_get(&compressor))
        g_private_set(&compressor, ZSTD_createCCtx());

    ZSTD_CCtx *context = g_private_get(&compressor);
    size_t length = context ? ZSTD_compressCCtx(context, frame, size, data, size, LEVEL) : size;
    if (ZSTD_isError(length) || length >= size)
        return g_bytes_new_static(data, size);
    return g_bytes_new_take(TAKE(frame), length);
}

bool pack_decode(const struct pack_entry *entry, const void *stored, void *data)
{
    if (entry->length != entry->size) {
        if (!g_private_get(&decompressor))
            g_private_set(&decompressor, ZSTD_createDCtx());
        if (!g_private_get(&decompressor))
            g_error("zstd is out of memory");
        if (ZSTD_decompressDCtx(g_private_get(&decompressor), data, entry->size, stored,
                                entry->length) != entry->size)
            return false;
    } else if (data != stored && entry->size > 0) {
        memcpy(data, stored, entry->size);
    }
    return strcmp(digest_of(data, entry->size).hex, entry->digest.hex) == 0;
}

/* Has no branch, since a snapshot converts each of its digests, whose digits are unpredictable. */
static int digit_value(char digit)
{
    return (digit & 0xf) + 9 * (digit >> 6 & 1);
}

void digest_to_bytes(const char *hex, uint8_t *bytes)
{
    for (size_t i = 0; i < BLAKE3_OUT_LEN; i++, hex += 2)
        bytes[i] = (uint8_t)(digit_value(hex[0]) * 16 + digit_value(hex[1]));
}

struct digest digest_from_bytes(const uint8_t *bytes)
{
    struct digest digest;

    io_hex(bytes, BLAKE3_OUT_LEN, digest.hex);
    return digest;
}

void pack_put_entry(struct writer *table, const struct pack_entry *entry)
{
    digest_to_bytes(entry->digest.hex, writer_extend(table, BLAKE3_OUT_LEN));
    put_u32(table, entry->offset);
    put_u32(table, entry->length);
    put_u32(table, entry->size);
}

bool pack_get_entry(struct reader *table, struct pack_entry *entry)
{
    if (table->size < ENTRY_BYTES)
        return false;
    entry->digest = digest_from_bytes(table->data);
    table->data += BLAKE3_OUT_LEN;
    table->size -= BLAKE3_OUT_LEN;
    entry->offset = get_u32(table);
    entry->length = get_u32(table);
    entry->size = get_u32(table);
    return entry->size <= OBJECT_MAX_BYTES && entry->length <= entry->size &&
           entry->offset <= UINT32_MAX - entry->length;
}

void pack_put_table(struct writer *out, const GArray *entries)
{
    for (guint i = 0; i < entries->len; i++)
        pack_put_entry(out, &g_array_index(entries, struct pack_entry, i));
    put_u32(out, entries->len);
    put_u64(out, MAGIC);
}

/* Returns the table's offset, and sets `*count` to the number of its entries. */
static off_t find_table(int fd, size_t *count, struct error *err)
{
    uint8_t bytes[FOOTER_BYTES] = { 0 };
    struct reader footer = { .data = bytes, .size = sizeof(bytes) };
    struct stat status;

    if (fstat(fd, &status) < 0 ||
        (status.st_size >= FOOTER_BYTES &&
         io_pread_all(fd, bytes, sizeof(bytes), status.st_size - FOOTER_BYTES) < 0))
        return error_sys(err, errno, "read its footer");
    *count = get_u32(&footer);

    off_t start = status.st_size - FOOTER_BYTES - (off_t)*count * ENTRY_BYTES;
    if (get_u64(&footer) != MAGIC || *count > MAX_ENTRIES || start < 0)
        return error_set(err, ERROR_DAMAGED, "its footer is malformed");
    return start;
}

GArray *pack_read_table(int fd, struct error *err)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct pack_entry));
    size_t count = 0;
    off_t start = find_table(fd, &count, err);

    if (start < 0)
        return NULL;

    g_autofree uint8_t *bytes = g_malloc0(count * ENTRY_BYTES + 1);
    struct reader table = { .data = bytes, .size = count * ENTRY_BYTES };
    if (io_pread_all(fd, bytes, table.size, start) < 0) {
        error_sys(err, errno, "read its table");
        return NULL;
    }
    for (struct pack_entry entry; table.size > 0; g_array_append_val(entries, entry)) {
        if (!pack_get_entry(&table, &entry) || entry.offset + entry.length > start) {
            error_set(err, ERROR_DAMAGED, "its table is malformed at entry %u", entries->len);
            return NULL;
        }
    }
    return TAKE(entries);
}

/* Only whole blocks are punched, since the kernel would write zeros over the rest. */
static int punch(int fd, off_t start, off_t end, struct error *err)
{
    const off_t block = 4096;

    start = (start + block - 1) / block * block;
    end = end / block * block;
    if (start < end &&
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) < 0 &&
        errno != EOPNOTSUPP)
        return error_sys(err, errno, "punch a hole");
    return 0;
}

int pack_trim(int fd, const GArray *kept, struct error *err)
{
    size_t count = 0;
    off_t table = find_table(fd, &count, err);
    off_t at = 0;

    if (table < 0)
        return -1;
    for (guint i = 0; i < kept->len; i++) {
        const struct pack_entry *entry = &g_array_index(kept, struct pack_entry, i);

        if (punch(fd, at, MIN(entry->offset, table), err) < 0)
            return -1;
        at = MAX(at, (off_t)entry->offset + entry->length);
    }
    return punch(fd, at, table, err);
}
