#include "image/oci/layer.h"

#include "base/file.h"
#include "base/io.h"
#include "image/oci/tar.h"
#include "proto/folder.h"
#include "store/layered.h"

#include <linux/limits.h>
#include <sys/param.h>
#include <sys/stat.h>

struct inode *inode_new(mode_t mode)
{
    struct inode *inode = g_rc_box_new0(struct inode);

    inode->mode = mode;
    return inode;
}

static void inode_clear(void *data)
{
    struct inode *inode = data;

    g_clear_pointer(&inode->attributes, g_array_unref);
    g_free(inode->link);
    g_free(inode->written_as);
}

void inode_unref(struct inode *inode)
{
    g_rc_box_release_full(inode, inode_clear);
}

static void attribute_clear(void *data)
{
    struct attribute *attribute = data;

    g_free(attribute->name);
    g_bytes_unref(attribute->value);
}

static void entry_clear(void *data)
{
    struct layer_entry *entry = data;

    g_clear_pointer(&entry->inode, inode_unref);
    g_free(entry->path);
    g_free(entry->target);
}

void layer_init(struct layer *layer, int fd)
{
    *layer = (struct layer){ .fd = fd,
                             .entries = g_array_new(FALSE, TRUE, sizeof(struct layer_entry)),
                             .bytes = LAYERED_BLOCK_BYTES };
    g_array_set_clear_func(layer->entries, entry_clear);
}

struct layer_entry *layer_add_entry(struct layer *layer)
{
    guint index = layer->entries->len;

    return &g_array_index(g_array_set_size(layer->entries, index + 1), struct layer_entry, index);
}

void inode_add_attribute(struct inode *inode, char *name, GBytes *value)
{
    if (!inode->attributes) {
        inode->attributes = g_array_new(FALSE, FALSE, sizeof(struct attribute));
        g_array_set_clear_func(inode->attributes, attribute_clear);
    }
    g_array_append_val(inode->attributes, ((struct attribute){ name, value }));
}

struct inode *layer_add_copy(struct layer *layer, const char *path, const struct inode *inode,
                             struct error *err)
{
    struct inode *copy = inode_new(inode->mode);

    *layer_add_entry(layer) = (struct layer_entry){ .path = g_strdup(path), .inode = copy };
    *copy = *inode;
    copy->link = g_strdup(inode->link);
    copy->attributes = inode->attributes ? g_array_ref(inode->attributes) : NULL;
    copy->written_as = NULL;
    copy->layer = layer;
    copy->offset = layer->bytes;
    layer->bytes += roundup(inode->size, LAYERED_BLOCK_BYTES);
    if (inode->size && file_copy_range(inode->layer->fd, inode->offset, inode->size, layer->fd,
                                       copy->offset, err) < 0) {
        error_wrap(err, "store %.300s", path);
        return NULL;
    }
    return copy;
}

void layer_add_whiteout(struct layer *layer, const char *path)
{
    *layer_add_entry(layer) =
        (struct layer_entry){ .path = g_strdup(path), .inode = inode_new(S_IFCHR) };
}

static int compare_attributes(const void *a, const void *b)
{
    return strcmp(((const struct attribute *)a)->name, ((const struct attribute *)b)->name);
}

/*
 * These attributes describe the machine that built the image. The guest's overlayfs would also act
 * on the overlay attributes.
 */
static bool is_foreign(const char *name)
{
    return g_str_has_prefix(name, "trusted.overlay.") || g_str_has_prefix(name, "user.overlay.") ||
           strcmp(name, "security.selinux") == 0;
}

bool attribute_can_be_stored(const char *name, size_t size)
{
    return (g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "trusted.") ||
            g_str_has_prefix(name, "security.")) &&
           strlen(name) <= XATTR_NAME_MAX && size < XATTR_SIZE_MAX;
}

/*
 * Returns the memory that the attributes take. Removes duplicates, since an archive may give each
 * attribute in two forms.
 */
static size_t read_attributes(struct reader in, struct inode *inode, struct layer *layer)
{
    size_t total = 0;

    while (in.size > 0) {
        const char *name = get_text(&in);
        size_t size;
        const uint8_t *value = get_bytes(&in, &size);

        if (layer->literal && strcmp(name, FOLDER_STAMP_ATTRIBUTE) == 0 &&
            size == sizeof(inode->stamp)) {
            memcpy(&inode->stamp, value, size);
            continue;
        }
        layer->lost_attributes += !attribute_can_be_stored(name, size);
        if (is_foreign(name) || !attribute_can_be_stored(name, size))
            continue;
        inode_add_attribute(inode, g_strdup(name), g_bytes_new(value, size));
        total += strlen(name) + size + sizeof(struct inode);
    }

    GArray *attributes = inode->attributes;
    if (!attributes)
        return 0;
    g_array_sort(attributes, compare_attributes);
    for (guint i = attributes->len; i > 1; i--)
        if (compare_attributes(&g_array_index(attributes, struct attribute, i - 1),
                               &g_array_index(attributes, struct attribute, i - 2)) == 0)
            g_array_remove_index(attributes, i - 1);
    return total;
}

static int read_inode(const struct unpacked_entry *entry, struct inode *inode, struct error *err)
{
    if (entry->uid < 0 || entry->gid < 0 || entry->uid >= UINT32_MAX || entry->gid >= UINT32_MAX)
        return error_set(err, ERROR_INVALID, "its owner is out of range");
    if (entry->link && (!*entry->link || strlen(entry->link) >= PATH_MAX))
        return error_set(err, ERROR_INVALID, "a link must be 1 to %d bytes long", PATH_MAX - 1);
    inode->uid = (uint32_t)entry->uid;
    inode->gid = (uint32_t)entry->gid;
    inode->mtime = (uint32_t)CLAMP(entry->mtime, 0, (int64_t)UINT32_MAX);
    inode->device = entry->device;
    inode->size = entry->size;
    inode->link = g_strdup(entry->link);
    return 0;
}

static int read_entry(struct unpacker *unpacker, const struct unpacked_entry *header,
                      struct budget *budget, struct layer *layer, struct error *err)
{
    const char *hard_link = header->hard_link;
    struct layer_entry *entry = layer_add_entry(layer);

    entry->path = tar_clean_path(header->path);
    entry->target = hard_link ? tar_clean_path(hard_link) : NULL;
    if (!entry->path || (hard_link && !entry->target))
        return error_set(err, ERROR_INVALID, "%s climbs out of the image",
                         entry->path ? "the target of its hard link" : "its path");
    if (hard_link)
        return budget_take_entry(budget, strlen(entry->path) + strlen(entry->target), err);

    struct inode *inode = entry->inode = inode_new(header->mode);
    size_t attribute_bytes = read_attributes(header->attributes, inode, layer);
    layer->lost_attributes += header->has_acl;
    if (read_inode(header, inode, err) < 0 ||
        budget_take_entry(
            budget, strlen(entry->path) + (inode->link ? strlen(inode->link) : 0) + attribute_bytes,
            err) < 0)
        return -1;
    inode->layer = layer;
    inode->offset = layer->bytes;
    if (budget_copy(budget, unpacker, layer->fd, &layer->bytes, err) < 0)
        return -1;
    layer->bytes = roundup(layer->bytes, LAYERED_BLOCK_BYTES);
    return budget_take_room(budget, -inode->size % LAYERED_BLOCK_BYTES, err);
}

/* A folder that has not changed is sent as an archive's end mark alone, which needs no unpacker. */
static bool is_end_mark(const struct blob *blob)
{
    char mark[2 * 512];

    return blob->size == sizeof(mark) &&
           io_pread_all(blob->fd, mark, sizeof(mark), blob->offset) == sizeof(mark) &&
           digest_all_zero(mark, sizeof(mark));
}

int layer_read(const struct blob *blob, struct budget *budget, struct layer *layer,
               struct error *err)
{
    if (blob->size == 0 || is_end_mark(blob))
        return 0;

    AUTO(unpacker_freep)
    struct unpacker *unpacker = unpack_open(UNPACK_TAR, blob, budget->hangup_fd, err);
    struct unpacked_entry header;
    int found = -1;

    while (unpacker && (found = unpack_next(unpacker, &header, err)) > 0)
        if (read_entry(unpacker, &header, budget, layer, err) < 0)
            return error_wrap(err, "the entry '%.300s'", header.path);
    return found;
}

void layer_clear(struct layer *layer)
{
    g_clear_pointer(&layer->entries, g_array_unref);
    closep(&layer->fd);
}
