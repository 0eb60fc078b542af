#include "image/initramfs.h"

#include "base/embedded.h"
#include "base/file.h"
#include "image/kernel.h"
#include "image/unpack.h"
#include "proto/tar_writer.h"

#include <sys/sysmacros.h>

enum { MODULES_MAX = 99 };

/* A module that the kernel's folder lacks is assumed to be built in. Admission verifies that. */
static const char *const wanted_modules[] = {
    "vmgenid", "virtio_blk", "crc32c_generic", "ext4",     "squashfs",
    "overlay", "virtio_net", "tcp_diag",       "udp_diag",
};

struct builder {
    struct archive *archive;
    struct unpacker *unpacker;
    int modules;
    GHashTable *seen;
    int written;
};

static int add_entry(struct archive *archive, const char *path, mode_t mode, const void *data,
                     size_t size, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (int64_t)size);
    if (S_ISCHR(mode))
        archive_entry_set_rdev(entry, makedev(5, 1)); /* The device number of /dev/console. */
    if (archive_write_header(archive, entry) != ARCHIVE_OK ||
        (size > 0 && archive_write_data(archive, data, size) != (ssize_t)size))
        return error_set(err, ERROR_INTERNAL, "add %s: %s", path, archive_error_string(archive));
    return 0;
}

static int add_own_files(struct archive *archive, struct error *err)
{
    static const char *const folders[] = {
        "dev", "modules", "runtime", "runtime/audit", "runtime/interpreter", "runtime/node"
    };

    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (add_entry(archive, folders[i], S_IFDIR | 0755, NULL, 0, err) < 0)
            return -1;
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        if (add_entry(archive, file->path, S_IFREG | (mode_t)file->mode, file->data, file->size,
                      err) < 0)
            return -1;
    return add_entry(archive, "dev/console", S_IFCHR | 0600, NULL, 0, err);
}

/*
 * Adds a module after its dependencies, numbered in load order. The module is decompressed here,
 * since that is quicker than in the guest.
 */
static int add_module(struct builder *builder, const char *name, struct error *err)
{
    if (strchr(name, '/') || !g_hash_table_add(builder->seen, g_strdup(name)))
        return 0;
    if (g_hash_table_size(builder->seen) > MODULES_MAX)
        return error_set(err, ERROR_LIMIT, "more than %d modules are needed", MODULES_MAX);

    if (unpack_begin_file(builder->unpacker, UNPACK_MODULE, builder->modules, name, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;

    g_autoptr(GHashTable) parts =
        unpack_read_parts(builder->unpacker, KERNEL_MODULE_MAX_BYTES, err);
    if (!parts)
        return error_wrap(err, "module %s", name);

    GBytes *module = g_hash_table_lookup(parts, UNPACKED_ELF);
    GBytes *list = g_hash_table_lookup(parts, UNPACKED_DEPENDS);
    g_auto(GStrv) depends = g_strsplit(list ? g_bytes_get_data(list, NULL) : "", ",", MODULES_MAX);
    for (char **other = depends; *other; other++)
        if (add_module(builder, *other, err) < 0)
            return -1;

    g_autofree char *path = g_strdup_printf("modules/%02d-%s.ko", builder->written++, name);
    return add_entry(builder->archive, path, S_IFREG | 0644, g_bytes_get_data(module, NULL),
                     g_bytes_get_size(module), err);
}

int initramfs_build(int kernel, const char *const *drivers, struct error *err)
{
    AUTO(closep) int modules = dir_open(kernel, KERNEL_MODULES, err);
    AUTO(closep) int fd = modules < 0 ? -1 : file_anonymous("initramfs", NULL, 0, err);
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    AUTO(unpacker_freep)
    struct unpacker *unpacker = fd < 0 ? NULL : unpacker_new(UNPACK_KERNEL_MEMORY_BYTES, -1, err);
    struct builder builder = { archive, unpacker, modules, .seen = seen };

    if (!unpacker)
        return -1;
    archive_write_set_format_cpio_newc(archive);
    archive_write_open_fd(archive, fd);

    int result = add_own_files(archive, err);
    for (const char *const *driver = drivers; result == 0 && *driver; driver++)
        result = add_module(&builder, *driver, err);
    for (size_t i = 0; result == 0 && i < COUNT_OF(wanted_modules); i++)
        result = add_module(&builder, wanted_modules[i], err);
    if (result == 0 && archive_write_close(archive) != ARCHIVE_OK)
        result = error_set(err, ERROR_INTERNAL, "%s", archive_error_string(archive));
    return result < 0 ? error_wrap(err, "build the initramfs") : take_fd(&fd);
}
