/*
 * The format is described in Linux's Documentation/filesystems/erofs.rst. mkfs.erofs cannot be
 * used, because it wants to place the contents itself. Only extended inodes, and no optional
 * feature, are written. Files are never inlined, so that the guest can map them directly.
 */
#include "image/oci/erofs.h"

#include "base/io.h"
#include "image/oci/extents.h"

#include <assert.h>
#include <dirent.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define MAGIC UINT32_C(0xe0f5e1e2)
#define BLOCK ((uint64_t)LAYERED_BLOCK_BYTES)

enum {
    SUPERBLOCK_OFFSET = 1024,
    BLOCK_BITS = 12,
    SLOT_BYTES = 32, /* An inode's number is its offset in the metadata, in these units. */
    EXTENDED = 1,
    INLINE_TAIL = 2 << 1,
    ATTRIBUTES_HEADER_BYTES = 12,
    ATTRIBUTES_MAX_BYTES = 4 * (UINT16_MAX - 1),
};

static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "these structs are written as they are");

struct superblock {
    uint32_t magic, checksum, compatible_features;
    uint8_t block_bits, extra_slots;
    uint16_t root;
    uint64_t inode_count, built_seconds;
    uint32_t built_nanoseconds, block_count, metadata_block;
};

struct stored_inode {
    uint16_t format, attribute_units, mode, unused;
    uint64_t size;
    uint32_t block_or_device, serial, uid, gid;
    uint64_t mtime;
    uint32_t mtime_nanoseconds, links;
    uint8_t reserved[16];
};

struct stored_attribute {
    uint8_t name_bytes, prefix;
    uint16_t value_bytes;
};

struct __attribute__((packed)) stored_entry {
    uint64_t number;
    uint16_t name_offset;
    uint8_t type, unused;
};

/* One inode of the tree. The body is a folder's entries, or a link's target. */
struct item {
    const struct node *node;
    uint32_t links;
    uint64_t offset; /* In the metadata. */
    uint64_t body_bytes;
    uint64_t tail_bytes;  /* The end of the body, which directly follows the inode. */
    uint64_t body_offset; /* Of the rest, among the blocks that follow the metadata. */
};

struct packer {
    GPtrArray *items;
    GHashTable *by_inode;
    GPtrArray *files; /* The inodes that have contents. */
    GArray *runs;
    uint64_t metadata_bytes;
    uint64_t bodies_bytes;
    uint64_t start; /* Of the metadata in the head. */
};

static void packer_clear(struct packer *packer)
{
    g_ptr_array_unref(packer->items);
    g_hash_table_unref(packer->by_inode);
    g_ptr_array_unref(packer->files);
    g_clear_pointer(&packer->runs, g_array_unref);
}

static void pad(struct writer *writer, size_t unit)
{
    size_t size = roundup(writer->size, unit) - writer->size;

    memset(writer_extend(writer, size), 0, size);
}

static struct item *item_of(const struct packer *packer, const struct node *node)
{
    return g_hash_table_lookup(packer->by_inode, node->inode);
}

static void collect(struct packer *packer, const struct node *node)
{
    struct item *item = item_of(packer, node);

    if (!item) {
        item = g_new0(struct item, 1);
        item->node = node;
        g_ptr_array_add(packer->items, item);
        g_hash_table_insert(packer->by_inode, node->inode, item);
        if (node->inode->size > 0)
            g_ptr_array_add(packer->files, node->inode);
    }
    item->links++;
    if (!node->children)
        return;
    item_of(packer, node->parent)->links++;
    item->links += node->parent != node;
    for (GTreeNode *at = g_tree_node_first(node->children); at; at = g_tree_node_next(at))
        collect(packer, g_tree_node_value(at));
}

static void put_attributes(struct writer *out, const GArray *attributes)
{
    static const char *const prefixes[] = { [1] = "user.", [4] = "trusted.", [6] = "security." };

    if (!attributes)
        return;
    memset(writer_extend(out, ATTRIBUTES_HEADER_BYTES), 0, ATTRIBUTES_HEADER_BYTES);
    for (guint i = 0; i < attributes->len; i++) {
        const struct attribute *attribute = &g_array_index(attributes, struct attribute, i);
        size_t size = g_bytes_get_size(attribute->value);

        for (size_t prefix = 0; prefix < COUNT_OF(prefixes); prefix++) {
            if (!prefixes[prefix] || !g_str_has_prefix(attribute->name, prefixes[prefix]))
                continue;

            const char *name = attribute->name + strlen(prefixes[prefix]);
            const struct stored_attribute stored = { (uint8_t)strlen(name), (uint8_t)prefix,
                                                     (uint16_t)size };
            put_raw(out, &stored, sizeof(stored));
            put_raw(out, name, strlen(name));
            put_raw(out, g_bytes_get_data(attribute->value, NULL), size);
            pad(out, sizeof(stored));
        }
    }
}

struct named {
    const char *name;
    const struct node *node;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct named *)a)->name, ((const struct named *)b)->name);
}

static uint8_t type_of(const struct node *node)
{
    static const uint8_t types[DT_WHT + 2] = {
        [DT_REG] = 1,  [DT_DIR] = 2,  [DT_CHR] = 3, [DT_BLK] = 4,
        [DT_FIFO] = 5, [DT_SOCK] = 6, [DT_LNK] = 7
    };

    return types[IFTODT(node->inode->mode)];
}

/* A block of a folder has its entries first, and then their names. */
static void put_block(struct writer *out, const struct packer *packer, const struct named *entries,
                      size_t count)
{
    size_t name_offset = count * sizeof(struct stored_entry);

    pad(out, BLOCK);
    for (const struct named *entry = entries; entry < entries + count; entry++) {
        const struct stored_entry stored = { item_of(packer, entry->node)->offset / SLOT_BYTES,
                                             (uint16_t)name_offset, type_of(entry->node), 0 };

        put_raw(out, &stored, sizeof(stored));
        name_offset += strlen(entry->name);
    }
    for (const struct named *entry = entries; entry < entries + count; entry++)
        put_raw(out, entry->name, strlen(entry->name));
}

static void put_body(struct writer *out, const struct packer *packer, const struct node *node)
{
    if (node->inode->link)
        put_raw(out, node->inode->link, strlen(node->inode->link));
    if (!node->children)
        return;

    g_autofree struct named *entries =
        g_new(struct named, (size_t)g_tree_nnodes(node->children) + 2);
    size_t count = 0;
    entries[count++] = (struct named){ ".", node };
    entries[count++] = (struct named){ "..", node->parent };
    for (GTreeNode *at = g_tree_node_first(node->children); at; at = g_tree_node_next(at))
        entries[count++] = (struct named){ g_tree_node_key(at), g_tree_node_value(at) };
    qsort(entries, count, sizeof(*entries), compare_names);

    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t bytes = 0; end < count && (bytes += sizeof(struct stored_entry) +
                                                        strlen(entries[end].name)) <= BLOCK;)
            end++;
        put_block(out, packer, entries + first, end - first);
    }
}

/* An inline tail must lie in one block with its inode. */
static int lay_out(struct packer *packer, struct item *item, struct error *err)
{
    AUTO(writer_clear) struct writer attributes = { 0 };
    AUTO(writer_clear) struct writer body = { 0 };

    put_attributes(&attributes, item->node->inode->attributes);
    put_body(&body, packer, item->node);
    if (attributes.size > ATTRIBUTES_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "'%s' has over %d bytes of extended attributes",
                         item->node->name, ATTRIBUTES_MAX_BYTES);

    uint64_t size = sizeof(struct stored_inode) + attributes.size;
    item->body_bytes = body.size;
    item->tail_bytes = size + body.size % BLOCK <= BLOCK ? body.size % BLOCK : 0;
    size += item->tail_bytes;
    if (size <= BLOCK && packer->metadata_bytes % BLOCK + size > BLOCK)
        packer->metadata_bytes = roundup(packer->metadata_bytes, BLOCK);
    item->offset = packer->metadata_bytes;
    packer->metadata_bytes += roundup(size, SLOT_BYTES);
    item->body_offset = packer->bodies_bytes;
    packer->bodies_bytes += roundup(body.size - item->tail_bytes, BLOCK);
    return 0;
}

static uint32_t block_or_device(const struct packer *packer, const struct item *item)
{
    const struct inode *inode = item->node->inode;

    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode))
        return (minor(inode->device) & 0xff) | (major(inode->device) & 0xfff) << 8 |
               (minor(inode->device) & ~0xffU) << 12;
    if (inode->size > 0)
        return (uint32_t)(extents_find(packer->runs, inode) / BLOCK);
    return (uint32_t)((packer->start + packer->metadata_bytes + item->body_offset) / BLOCK);
}

/* Adds the inode to `metadata`, and the rest of its body to `bodies`. */
static void put_item(const struct packer *packer, guint index, struct writer *metadata,
                     struct writer *bodies)
{
    const struct item *item = packer->items->pdata[index];
    const struct inode *inode = item->node->inode;
    AUTO(writer_clear) struct writer attributes = { 0 };
    AUTO(writer_clear) struct writer body = { 0 };
    size_t gap = item->offset - metadata->size;

    put_attributes(&attributes, inode->attributes);
    put_body(&body, packer, item->node);

    const struct stored_inode stored = {
        .format = EXTENDED | (item->tail_bytes ? INLINE_TAIL : 0),
        .attribute_units =
            (uint16_t)(attributes.size ? (attributes.size - ATTRIBUTES_HEADER_BYTES) / 4 + 1 : 0),
        .mode = (uint16_t)inode->mode,
        .size = inode->size + item->body_bytes,
        .block_or_device = block_or_device(packer, item),
        .serial = index + 1,
        .uid = inode->uid,
        .gid = inode->gid,
        .mtime = inode->mtime,
        .links = item->links,
    };
    memset(writer_extend(metadata, gap), 0, gap);
    put_raw(metadata, &stored, sizeof(stored));
    put_raw(metadata, attributes.data, attributes.size);
    if (body.size == 0)
        return;
    put_raw(metadata, body.data + body.size - item->tail_bytes, item->tail_bytes);
    put_raw(bodies, body.data, body.size - item->tail_bytes);
    pad(bodies, BLOCK);
}

static uint64_t device_bytes(const struct layered_table *table, uint64_t head_bytes)
{
    for (guint i = 0; i < table->extents->len; i++)
        head_bytes += g_array_index(table->extents, struct layered_extent, i).size;
    return head_bytes;
}

static int write_metadata(const struct packer *packer, struct writer *start, uint64_t block_count,
                          int fd, struct error *err)
{
    const struct item *root = packer->items->pdata[0];
    const struct superblock superblock = { .magic = MAGIC,
                                           .block_bits = BLOCK_BITS,
                                           .root = (uint16_t)(root->offset / SLOT_BYTES),
                                           .inode_count = packer->items->len,
                                           .block_count = (uint32_t)block_count,
                                           .metadata_block = (uint32_t)(packer->start / BLOCK) };
    AUTO(writer_clear) struct writer metadata = { 0 };
    AUTO(writer_clear) struct writer bodies = { 0 };

    if (block_count >= UINT32_MAX)
        return error_set(err, ERROR_LIMIT, "an image may have up to 16 TiB");
    memcpy(start->data + SUPERBLOCK_OFFSET, &superblock,
           offsetof(struct superblock, metadata_block) + sizeof(superblock.metadata_block));
    for (guint i = 0; i < packer->items->len; i++)
        put_item(packer, i, &metadata, &bodies);
    pad(&metadata, BLOCK);
    if (io_pwrite_all(fd, start->data, start->size, 0) < 0 ||
        io_pwrite_all(fd, metadata.data, metadata.size, (off_t)start->size) < 0 ||
        io_pwrite_all(fd, bodies.data, bodies.size, (off_t)(start->size + metadata.size)) < 0)
        return error_sys(err, errno, "write the image");
    return 0;
}

int erofs_write(const struct node *root, const struct layer *layers, struct layered_table *table,
                int fd, struct budget *budget, struct error *err)
{
    /* Some programs take the inode number 0 for a deleted entry, so the first slots stay empty. */
    AUTO(packer_clear)
    struct packer packer = { .items = g_ptr_array_new_with_free_func(g_free),
                             .by_inode = g_hash_table_new(NULL, NULL),
                             .files = g_ptr_array_new(),
                             .metadata_bytes = UINT64_C(2) * SLOT_BYTES };

    collect(&packer, root);
    for (guint i = 0; i < packer.items->len; i++)
        if (lay_out(&packer, packer.items->pdata[i], err) < 0)
            return -1;
    packer.metadata_bytes = roundup(packer.metadata_bytes, BLOCK);
    packer.runs = extents_choose(packer.files, layers, table);

    AUTO(writer_clear) struct writer start = layered_table_encode(table);
    uint64_t end = start.size + packer.metadata_bytes + packer.bodies_bytes;
    packer.start = start.size;
    if (budget_take_room(budget, end, err) < 0 ||
        extents_place(packer.runs, fd, &end, budget, err) < 0)
        return -1;
    return write_metadata(&packer, &start, device_bytes(table, end) / BLOCK, fd, err);
}

int erofs_write_table(const struct layered_table *table, int fd, struct error *err)
{
    AUTO(writer_clear) struct writer start = layered_table_encode(table);

    return io_write_all(fd, start.data, start.size) < 0 ? error_sys(err, errno, "write the image")
                                                        : 0;
}

bool erofs_is_complete(int head)
{
    uint32_t magic = 0;

    io_pread_all(head, &magic, sizeof(magic), SUPERBLOCK_OFFSET);
    return magic == MAGIC;
}
