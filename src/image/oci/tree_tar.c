#include "image/oci/tree_tar.h"

#include "base/io.h"
#include "proto/tar_writer.h"

enum { BLOCK_BYTES = 128 * 1024, CHECK_BYTES = 16 * 1024 * 1024 };

struct packer {
    struct archive *archive;
    struct archive_entry *entry;
    struct budget *budget;
    GString *path;
    uint64_t unchecked_bytes;
    char block[BLOCK_BYTES];
};

static int write_failed(const struct packer *packer, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "pack '%.300s': %s", packer->path->str,
                     archive_error_string(packer->archive));
}

static int write_data(struct packer *packer, const struct inode *inode, struct error *err)
{
    for (uint64_t done = 0, size; done < inode->size; done += size) {
        size = MIN(inode->size - done, BLOCK_BYTES);
        if (io_pread_all(inode->layer->fd, packer->block, size, (off_t)(inode->offset + done)) !=
            (ssize_t)size)
            return error_sys(err, errno, "read back '%.300s'", packer->path->str);
        if (archive_write_data(packer->archive, packer->block, size) < 0)
            return write_failed(packer, err);
        if ((packer->unchecked_bytes += size) < CHECK_BYTES)
            continue;
        packer->unchecked_bytes = 0;
        if (!budget_goes_on(packer->budget))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (store_check_free(packer->budget->store, CHECK_BYTES, err) < 0)
            return -1;
    }
    return 0;
}

static void describe(struct archive_entry *entry, const struct inode *inode)
{
    archive_entry_set_mode(entry, inode->mode);
    archive_entry_set_uid(entry, inode->uid);
    archive_entry_set_gid(entry, inode->gid);
    archive_entry_set_mtime(entry, inode->mtime, 0);
    if (inode->written_as) {
        archive_entry_copy_hardlink(entry, inode->written_as);
        return;
    }
    archive_entry_set_size(entry, (la_int64_t)inode->size);
    archive_entry_set_rdev(entry, inode->device);
    if (inode->link)
        archive_entry_copy_symlink(entry, inode->link);
    for (guint i = 0; inode->attributes && i < inode->attributes->len; i++) {
        const struct attribute *attribute = &g_array_index(inode->attributes, struct attribute, i);

        archive_entry_xattr_add_entry(entry, attribute->name,
                                      g_bytes_get_data(attribute->value, NULL),
                                      g_bytes_get_size(attribute->value));
    }
}

static int write_node(struct packer *packer, const struct node *node, struct error *err)
{
    struct inode *inode = node->inode;
    size_t length = packer->path->len;

    archive_entry_copy_pathname(archive_entry_clear(packer->entry), packer->path->str);
    describe(packer->entry, inode);
    if (archive_write_header(packer->archive, packer->entry) < ARCHIVE_WARN)
        return write_failed(packer, err);
    if (!inode->written_as && write_data(packer, inode, err) < 0)
        return -1;
    if (!inode->written_as && inode->linked)
        inode->written_as = g_strdup(packer->path->str);

    for (GTreeNode *at = node->children ? g_tree_node_first(node->children) : NULL; at;
         at = g_tree_node_next(at)) {
        const struct node *child = g_tree_node_value(at);

        g_string_append(g_string_append_c(packer->path, '/'), child->name);
        if (write_node(packer, child, err) < 0)
            return -1;
        g_string_truncate(packer->path, length);
    }
    return 0;
}

int tree_tar_write(const struct node *root, int fd, struct budget *budget, struct error *err)
{
    AUTO(archive_write_freep) struct archive *archive = tar_writer_new(TAR_PAX, BLOCK_BYTES);
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    g_autofree struct packer *packer = g_new0(struct packer, 1);
    g_autoptr(GString) path = g_string_new(".");

    packer->archive = archive;
    packer->entry = entry;
    packer->budget = budget;
    packer->path = path;
    tar_writer_open_fd(archive, fd);
    if (write_node(packer, root, err) < 0) {
        tar_writer_abandon(archive);
        return -1;
    }
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : write_failed(packer, err);
}
