#include "image/oci/layer_file.h"

#include "base/io.h"
#include "image/oci/tar.h"
#include "store/layered.h"

#include <sys/param.h>
#include <sys/stat.h>

#define MAGIC "ramet layer 1\n"

enum {
    MAGIC_BYTES = sizeof(MAGIC) - 1,
    FLUSH_BYTES = 1024 * 1024,
    MAX_INODE_BYTES = 16 * 1024 * 1024
};

static void put_entry(struct writer *out, const struct layer_entry *entry)
{
    const struct inode *inode = entry->inode;

    put_text(out, entry->path);
    put_u32(out, inode ? inode->mode : 0);
    if (!inode) {
        put_text(out, entry->target);
        return;
    }
    put_u32(out, inode->uid);
    put_u32(out, inode->gid);
    put_u32(out, inode->mtime);
    put_u64(out, inode->device);
    put_u64(out, inode->offset);
    put_u64(out, inode->size);
    put_u64(out, inode->stamp);
    put_text(out, inode->link ? inode->link : "");
    put_u32(out, inode->attributes ? inode->attributes->len : 0);
    for (guint i = 0; inode->attributes && i < inode->attributes->len; i++) {
        const struct attribute *attribute = &g_array_index(inode->attributes, struct attribute, i);

        put_text(out, attribute->name);
        put_bytes(out, g_bytes_get_data(attribute->value, NULL),
                  g_bytes_get_size(attribute->value));
    }
}

int layer_file_finish(const struct layer *layer, struct error *err)
{
    AUTO(writer_clear) struct writer out = { 0 };
    uint64_t end = layer->bytes;

    for (guint i = 0; i < layer->entries->len; i++) {
        put_entry(&out, &g_array_index(layer->entries, struct layer_entry, i));
        if (out.size < FLUSH_BYTES && i + 1 < layer->entries->len)
            continue;
        if (io_pwrite_all(layer->fd, out.data, out.size, (off_t)end) < 0)
            return error_sys(err, errno, "store its entries");
        end += out.size;
        out.size = 0;
    }
    put_raw(&out, MAGIC, MAGIC_BYTES);
    put_u64(&out, layer->bytes);
    put_u32(&out, layer->lost_attributes);
    put_u8(&out, layer->literal);
    if (ftruncate(layer->fd, (off_t)end) < 0 || io_pwrite_all(layer->fd, out.data, out.size, 0) < 0)
        return error_sys(err, errno, "store its entries");
    return 0;
}

static int malformed(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "the layer's file is malformed");
}

static char *get_path(struct reader *in)
{
    char *path = tar_clean_path(get_text(in));

    in->bad |= !path;
    return path ? path : g_strdup("");
}

/* Returns the memory that the link and the attributes take. */
static size_t get_inode(struct reader *in, const struct layer *layer, struct inode *inode)
{
    inode->layer = layer;
    inode->uid = get_u32(in);
    inode->gid = get_u32(in);
    inode->mtime = get_u32(in);
    inode->device = get_u64(in);
    inode->offset = get_u64(in);
    inode->size = get_u64(in);
    inode->stamp = get_u64(in);

    const char *link = get_text(in);
    size_t total = strlen(link);
    inode->link = S_ISLNK(inode->mode) ? g_strdup(link) : NULL;
    in->bad |= inode->offset % LAYERED_BLOCK_BYTES || inode->offset > layer->bytes ||
               inode->size > layer->bytes - inode->offset || total >= PATH_MAX ||
               (inode->size && !S_ISREG(inode->mode));
    for (uint32_t count = get_u32(in); count > 0 && !in->bad; count--) {
        const char *name = get_text(in);
        size_t size;
        const uint8_t *value = get_bytes(in, &size);

        inode_add_attribute(inode, g_strdup(name), g_bytes_new(value, size));
        total += strlen(name) + size + sizeof(struct inode);
        in->bad |= total > MAX_INODE_BYTES || !attribute_can_be_stored(name, size);
    }
    return total;
}

static int load_entry(struct reader *in, struct layer *layer, struct budget *budget,
                      struct error *err)
{
    struct layer_entry *entry = layer_add_entry(layer);
    size_t bytes = strlen(entry->path = get_path(in));
    mode_t mode = get_u32(in);

    if (mode)
        bytes += get_inode(in, layer, entry->inode = inode_new(mode));
    else
        bytes += strlen(entry->target = get_path(in));
    if (in->bad)
        return malformed(err);
    if (budget_take_entry(budget, bytes, err) < 0)
        return -1;
    return budget_count_bytes(budget, mode ? entry->inode->size : 0, err);
}

int layer_file_load(struct layer *layer, struct budget *budget, struct error *err)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(layer->fd, FALSE, &failure);

    if (!file)
        return error_set(err, ERROR_INTERNAL, "read the layer's file: %s", failure->message);

    const uint8_t *data = (const uint8_t *)g_mapped_file_get_contents(file);
    size_t size = g_mapped_file_get_length(file);
    if (size < LAYERED_BLOCK_BYTES || memcmp(data, MAGIC, MAGIC_BYTES) != 0)
        return malformed(err);

    struct reader in = { .data = data + MAGIC_BYTES, .size = LAYERED_BLOCK_BYTES - MAGIC_BYTES };
    layer->bytes = get_u64(&in);
    layer->lost_attributes = get_u32(&in);
    layer->literal = get_u8(&in);
    if (layer->bytes > size)
        return malformed(err);
    for (in = (struct reader){ data + layer->bytes, size - layer->bytes, false }; in.size > 0;)
        if (load_entry(&in, layer, budget, err) < 0)
            return -1;
    return 0;
}
