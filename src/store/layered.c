#include "store/layered.h"

#include "base/io.h"
#include "store/disks.h"

#include <sys/param.h>

#define MAGIC "ramet layered 1\n"

enum { MAGIC_BYTES = sizeof(MAGIC) - 1, TABLE_MAX_BYTES = 1024 * 1024 };

struct layered_table layered_table_new(const char *cwd)
{
    return (struct layered_table){ g_array_new(FALSE, FALSE, sizeof(struct digest)),
                                   g_array_new(FALSE, FALSE, sizeof(struct layered_extent)),
                                   g_strdup(cwd ? cwd : "") };
}

void layered_table_clear(struct layered_table *table)
{
    g_clear_pointer(&table->layers, g_array_unref);
    g_clear_pointer(&table->extents, g_array_unref);
    g_clear_pointer(&table->cwd, g_free);
}

static void pad(struct writer *writer)
{
    size_t size = roundup(writer->size, LAYERED_BLOCK_BYTES) - writer->size;

    memset(writer_extend(writer, size), 0, size);
}

struct writer layered_table_encode(const struct layered_table *table)
{
    AUTO(writer_clear) struct writer body = { 0 };
    struct writer out = { 0 };

    put_text(&body, table->cwd);
    put_u32(&body, table->layers->len);
    for (guint i = 0; i < table->layers->len; i++)
        put_text(&body, layered_table_layer(table, i));
    for (guint i = 0; i < table->extents->len; i++) {
        const struct layered_extent *extent =
            &g_array_index(table->extents, struct layered_extent, i);

        put_u32(&body, extent->layer);
        put_u64(&body, extent->offset);
        put_u64(&body, extent->size);
    }

    put_raw(&out, MAGIC, MAGIC_BYTES);
    put_u32(&out, (uint32_t)body.size);
    pad(&out);
    put_raw(&out, body.data, body.size);
    pad(&out);
    return out;
}

static bool parse(struct reader *body, struct layered_table *out)
{
    *out = layered_table_new(get_text(body));

    uint32_t count = get_u32(body);
    while (out->layers->len < MIN(count, LAYERED_MAX_LAYERS)) {
        const char *text = get_text(body);
        const struct digest digest = digest_from_text(text);

        if (!digest_is_valid(text))
            return false;
        g_array_append_val(out->layers, digest);
    }
    while (body->size > 0 && !body->bad && out->extents->len < LAYERED_MAX_EXTENTS) {
        struct layered_extent extent = { .layer = get_u32(body) };

        extent.offset = get_u64(body);
        extent.size = get_u64(body);
        if (extent.layer >= out->layers->len || extent.size == 0 ||
            (extent.offset | extent.size) % LAYERED_BLOCK_BYTES)
            return false;
        g_array_append_val(out->extents, extent);
    }
    return !body->bad && body->size == 0 && count == out->layers->len;
}

int layered_table_read(int fd, struct layered_table *out, struct error *err)
{
    uint8_t start[MAGIC_BYTES + sizeof(uint32_t)] = { 0 };

    *out = (struct layered_table){ 0 };
    if (io_pread_all(fd, start, sizeof(start), 0) < 0)
        return error_sys(err, errno, "read the image");
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return 0;

    uint32_t size = get_u32(&(struct reader){ start + MAGIC_BYTES, sizeof(uint32_t), false });
    g_autofree uint8_t *body = g_malloc(MIN(size, TABLE_MAX_BYTES) + 1);
    ssize_t count = io_pread_all(fd, body, MIN(size, TABLE_MAX_BYTES), LAYERED_BLOCK_BYTES);
    if (count < 0)
        return error_sys(err, errno, "read the image");
    if (count == size && parse(&(struct reader){ body, size, false }, out))
        return 0;
    layered_table_clear(out);
    return error_set(err, ERROR_DAMAGED, "the image's table of layers is malformed");
}

static void clear(void *data)
{
    struct image_files *files = data;

    for (guint i = 0; files->layers && i < files->table.layers->len; i++)
        closep(&files->layers[i]);
    g_free(files->layers);
    layered_table_clear(&files->table);
    closep(&files->head);
}

struct image_files *image_files_ref(struct image_files *files)
{
    return g_atomic_rc_box_acquire(files);
}

void image_files_unref(struct image_files *files)
{
    g_atomic_rc_box_release_full(files, clear);
}

static uint64_t size_of(int fd)
{
    return (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0);
}

static int open_layers(struct store *store, struct image_files *files, bool rehash,
                       struct error *err)
{
    guint count = files->table.layers->len;
    g_autofree struct disk *disks = g_new(struct disk, count);

    files->layers = g_new(int, count);
    for (guint i = 0; i < count; i++) {
        files->layers[i] = -1;
        disks[i] = (struct disk){ DISK_IMAGE, layered_table_layer(&files->table, i) };
    }
    if (!rehash)
        disks_check_ahead(store, disks, count);
    for (guint i = 0; i < count; i++) {
        if ((files->layers[i] = disks_open(store, DISK_IMAGE, disks[i].digest, rehash, err)) < 0)
            return error_wrap(err, "its layer %u", i + 1);
        files->stored_bytes += size_of(files->layers[i]);
    }
    return 0;
}

/* A VMM that touched a mapping beyond the end of its file would be killed. */
static int measure_device(struct image_files *files, struct error *err)
{
    bool sound = files->head_bytes % LAYERED_BLOCK_BYTES == 0;

    files->device_bytes = files->head_bytes;
    for (guint i = 0; sound && i < files->table.extents->len; i++) {
        const struct layered_extent *extent =
            &g_array_index(files->table.extents, struct layered_extent, i);
        uint64_t size = size_of(files->layers[extent->layer]);

        sound = extent->offset <= size && extent->size <= size - extent->offset;
        files->device_bytes += extent->size;
    }
    return sound ? 0 : error_set(err, ERROR_DAMAGED, "the image's parts do not fit together");
}

struct image_files *image_files_open(struct store *store, const char *digest, bool rehash,
                                     struct error *err)
{
    AUTO(image_files_unrefp) struct image_files *files = g_atomic_rc_box_new0(struct image_files);

    files->head = disks_open(store, DISK_IMAGE, digest, rehash, err);
    if (files->head < 0 || layered_table_read(files->head, &files->table, err) < 0)
        return NULL;
    files->stored_bytes = files->head_bytes = size_of(files->head);
    if (files->table.layers &&
        (open_layers(store, files, rehash, err) < 0 || measure_device(files, err) < 0))
        return NULL;
    return TAKE(files);
}
