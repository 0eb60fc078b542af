/*
 * The overlay's upper folder says which names have changed. Their attributes and contents are read
 * through the overlay, which hides its own attributes and finds what a renamed folder has in the
 * image.
 */
#include "guest/agent/oci_layer.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/files/paths.h"
#include "guest/agent/filesystems.h"
#include "guest/agent/modules.h"
#include "guest/agent/mounts.h"
#include "guest/agent/overlay.h"
#include "guest/agent/stamps.h"
#include "proto/folder.h"
#include "proto/tar_writer.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT ".opq" /* the whiteout of this name hides all that a folder had before */

enum { BLOCK_BYTES = 128 * 1024, FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

/* The working directory is the root of the mounts from which entries are read. */
struct walk {
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    dev_t disk;
    bool literal;
    struct stamps stamps; /* of a literal layer */
    char path[PATH_MAX];  /* the present entry, which starts with "./" */
    char attribute_names[XATTR_LIST_MAX];
    char block[BLOCK_BYTES];
};

static int failed(const struct walk *walk, struct error *err)
{
    return error_sys(err, errno, "read %s", walk->path + 1);
}

static int put_header(struct walk *walk, struct archive_entry *entry, struct error *err)
{
    if (archive_write_header(walk->archive, entry) < ARCHIVE_WARN)
        return error_set(err, ERROR_INVALID, "pack %s: %s", walk->path + 1,
                         archive_error_string(walk->archive));
    return 0;
}

static int put_whiteout(struct walk *walk, const char *name, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    snprintf(walk->block, BLOCK_BYTES, "%s/%s%s", walk->path, walk->literal ? "" : WHITEOUT, name);
    archive_entry_copy_pathname(entry, walk->block + 2);
    archive_entry_set_mode(entry, walk->literal ? S_IFCHR : S_IFREG);
    archive_entry_set_size(entry, 0);
    return put_header(walk, entry, err);
}

static int read_attributes(struct walk *walk, struct archive_entry *entry)
{
    ssize_t size = llistxattr(walk->path, walk->attribute_names, XATTR_LIST_MAX);

    for (const char *name = walk->attribute_names; name - walk->attribute_names < size;
         name += strlen(name) + 1) {
        ssize_t count = lgetxattr(walk->path, name, walk->block, XATTR_SIZE_MAX);

        if (count < 0)
            return -1;
        /* Only an engine's storage shows these. The overlay of a runtime would act on them. */
        if (strncmp(name, OVERLAY_ATTRIBUTES, strlen(OVERLAY_ATTRIBUTES)) != 0)
            archive_entry_xattr_add_entry(entry, name, walk->block, (size_t)count);
    }
    return size < 0 && errno != ENOTSUP ? -1 : 0;
}

static int put_contents(struct walk *walk, off_t left, struct error *err)
{
    AUTO(closep) int fd = open(walk->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    for (ssize_t count; left > 0; left -= count) {
        count = fd < 0 ? -1 : read(fd, walk->block, BLOCK_BYTES);
        if (count <= 0)
            return count < 0 ? failed(walk, err)
                             : error_set(err, ERROR_DAMAGED, "%s ends early", walk->path + 1);
        if (archive_write_data(walk->archive, walk->block, (size_t)count) != count)
            return error_set(err, ERROR_UNAVAILABLE, "send %s", walk->path + 1);
    }
    return 0;
}

static void add_stamp(const struct walk *walk, const struct stat *status,
                      struct archive_entry *entry)
{
    uint64_t stamp = stamps_of(&walk->stamps, walk->path, status);

    archive_entry_xattr_add_entry(entry, FOLDER_STAMP_ATTRIBUTE, &stamp, sizeof(stamp));
    /* Another link to the file may be new, and would need its contents. */
    if (status->st_nlink == 1 && stamps_has(&walk->stamps, stamp))
        archive_entry_set_size(entry, 0);
}

static int put_entry(struct walk *walk, const struct stat *status, struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    struct archive_entry *spare;

    archive_entry_copy_stat(entry, status);
    archive_entry_copy_pathname(entry, walk->path[1] ? walk->path + 2 : ".");
    archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
    archive_entry_set_mtime(entry, status->st_mtime, 0);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    if (S_ISLNK(status->st_mode)) {
        ssize_t size = readlink(walk->path, walk->block, PATH_MAX);

        if (size < 0)
            return failed(walk, err);
        walk->block[size] = '\0';
        archive_entry_copy_symlink(entry, walk->block);
    }
    if (read_attributes(walk, entry) < 0)
        return failed(walk, err);
    if (walk->literal)
        add_stamp(walk, status, entry);
    if (S_ISREG(status->st_mode))
        archive_entry_linkify(walk->links, &entry, &spare);
    if (put_header(walk, entry, err) < 0)
        return -1;
    return archive_entry_size(entry) > 0 ? put_contents(walk, status->st_size, err) : 0;
}

static int put_children(struct walk *walk, int upper, struct error *err);

/* As put_children, for a folder that is seen only with the guest's further mounts. */
static int put_mounted_children(struct walk *walk, int upper, struct error *err)
{
    AUTO(closep) int before = open(".", O_PATH | O_CLOEXEC);

    if (before < 0 || chdir("/") < 0)
        return failed(walk, err);
    if (put_children(walk, upper, err) < 0)
        return -1;
    return fchdir(before) < 0 ? failed(walk, err) : 0;
}

/* `parent` is as `upper` in put_children. */
static int put_folder(struct walk *walk, int parent, const char *name, const struct stat *status,
                      struct error *err)
{
    AUTO(closep) int upper = parent < 0 ? -1 : openat(parent, name, FOLDER_FLAGS);
    struct stat mounted;

    if (parent >= 0 && upper < 0)
        return failed(walk, err);

    /* A container engine's storage is mounted from the disk itself; see engine_storage.h. */
    bool is_storage = !walk->literal && status->st_dev != walk->disk &&
                      lstat(walk->path + 1, &mounted) == 0 && mounted.st_dev == walk->disk;
    bool is_whole = upper < 0 || is_storage || overlay_upper_folder(upper) != UPPER_MERGED;
    bool hides = upper >= 0 && is_whole;
    if ((hides && walk->literal && put_whiteout(walk, "", err) < 0) ||
        put_entry(walk, is_storage ? &mounted : status, err) < 0 ||
        (hides && !walk->literal && put_whiteout(walk, OPAQUE, err) < 0))
        return -1;
    return (is_storage ? put_mounted_children : put_children)(walk, is_whole ? -1 : upper, err);
}

static int put_child(struct walk *walk, int upper, const char *name, struct error *err)
{
    size_t length = strlen(walk->path);
    struct stat status;

    if (path_append(walk->path, name, err) < 0)
        return -1;
    if (!walk->literal && strncmp(name, WHITEOUT, strlen(WHITEOUT)) == 0)
        return error_set(err, ERROR_INVALID,
                         "a container image cannot have the name %s, which means a removal there",
                         walk->path + 1);

    bool exists = lstat(walk->path, &status) == 0;
    if (!exists && errno != ENOENT)
        return failed(walk, err);

    /* A tar has no sockets. */
    if (!exists || S_ISSOCK(status.st_mode)) {
        walk->path[length] = '\0';
        return upper < 0 ? 0 : put_whiteout(walk, name, err);
    }
    if ((S_ISDIR(status.st_mode) ? put_folder(walk, upper, name, &status, err)
                                 : put_entry(walk, &status, err)) < 0)
        return -1;
    walk->path[length] = '\0';
    return 0;
}

/* Packs the present folder's entries that `upper` names, or all of them if `upper` is -1. */
static int put_children(struct walk *walk, int upper, struct error *err)
{
    AUTO(freep) struct dirent **children = NULL;
    int count = scandirat(upper < 0 ? AT_FDCWD : upper, upper < 0 ? walk->path : ".", &children,
                          path_is_child, alphasort);
    int result = count < 0 ? failed(walk, err) : 0;

    for (int i = 0; i < count; i++) {
        if (result == 0)
            result = put_child(walk, upper, children[i]->d_name, err);
        free(children[i]);
    }
    return result;
}

/* The kernel's modules are left out, but not what was installed beside them. */
static int put_beside_modules(struct walk *walk, int disk, struct error *err)
{
    const struct modules_folders folders = modules_folders();
    AUTO(closep) int upper = openat(disk, folders.upper, FOLDER_FLAGS);
    AUTO(freep) char *real = upper < 0 ? NULL : realpath(folders.usual, NULL);

    if (!real)
        return 0;
    snprintf(walk->path, sizeof(walk->path), ".%s", real);
    return put_mounted_children(walk, upper, err);
}

static int put_all(struct walk *walk, struct error *err)
{
    AUTO(closep) int disk = filesystems_open_disk(err);
    AUTO(closep) int upper = openat(disk, FILESYSTEMS_UPPER, FOLDER_FLAGS);
    AUTO(closep) int bare_root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct stat status;

    if (disk < 0)
        return -1;
    if (fstat(upper, &status) < 0 || fchdir(bare_root) < 0)
        return error_sys(err, errno, "open the root's layers");
    walk->disk = status.st_dev;
    return put_children(walk, upper, err) < 0 ? -1 : put_beside_modules(walk, disk, err);
}

static int put_mount(struct walk *walk, char **argv, struct error *err)
{
    struct stat root;

    walk->stamps.salt = argv[1];

    AUTO(closep)
    int upper = stamps_read(&walk->stamps, err) < 0 ? -1 : mounts_begin_reading(argv[0], err);
    if (upper < 0)
        return -1;
    if (lstat(".", &root) < 0)
        return failed(walk, err);
    if (put_entry(walk, &root, err) < 0 || put_children(walk, upper, err) < 0)
        return -1;
    return mounts_end_reading(strcmp(argv[2], "last") == 0, err);
}

/* `mount` has the arguments of oci_layer_write_mount, or is NULL for the root. */
static int write_layer(char **mount, struct error *err)
{
    static struct walk walk;

    walk.path[0] = '.';
    walk.literal = mount;
    walk.links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(walk.links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    walk.archive = tar_writer_new(TAR_PAX, BLOCK_BYTES);
    archive_write_open_fd(walk.archive, STDOUT_FILENO);
    if ((mount ? put_mount(&walk, mount, err) : put_all(&walk, err)) < 0)
        return -1;
    return archive_write_close(walk.archive) == ARCHIVE_OK
               ? 0
               : error_set(err, ERROR_UNAVAILABLE, "send the layer's end");
}

int oci_layer_write(char **argv, struct error *err)
{
    (void)argv;
    return write_layer(NULL, err);
}

int oci_layer_write_mount(char **argv, struct error *err)
{
    return write_layer(argv, err);
}
