#include "base/scope.h"
#include "proto/tree.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum { BLOCK_BYTES = 128 * 1024 };

DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

struct packer {
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    char name[PATH_MAX]; /* of the current entry, in the stream */
    char block[BLOCK_BYTES];
};

static int write_failed(struct packer *packer, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "send %s: %s", packer->name,
                     archive_error_string(packer->archive));
}

/* Returns the size of the data that must follow, which is 0 for a repeated hard link. */
static off_t write_header(struct packer *packer, const struct stat *status, const char *link,
                          struct error *err)
{
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    struct archive_entry *spare;

    archive_entry_copy_stat(entry, status);
    archive_entry_copy_pathname(entry, packer->name);
    archive_entry_copy_symlink(entry, link);
    archive_entry_set_uid(entry, 0);
    archive_entry_set_gid(entry, 0);
    if (S_ISREG(status->st_mode))
        archive_entry_linkify(packer->links, &entry, &spare);
    else
        archive_entry_set_size(entry, 0);
    if (archive_write_header(packer->archive, entry) < ARCHIVE_WARN)
        return write_failed(packer, err);
    return archive_entry_size(entry);
}

static int pack_file(struct packer *packer, int fd, const struct stat *status, struct error *err)
{
    off_t left = write_header(packer, status, NULL, err);

    while (left > 0) {
        ssize_t count = read(fd, packer->block, left < BLOCK_BYTES ? (size_t)left : BLOCK_BYTES);
        if (count < 0)
            return error_sys(err, errno, "read %s", packer->name);
        if (count == 0)
            return error_set(err, ERROR_CONFLICT, "%s shrank while it was being copied",
                             packer->name);
        if (archive_write_data(packer->archive, packer->block, (size_t)count) != count)
            return write_failed(packer, err);
        left -= count;
    }
    return (int)left;
}

static int pack_entry(struct packer *packer, int dir, const char *path, bool follow,
                      struct error *err);

static int pack_children(struct packer *packer, int *fd, struct error *err)
{
    AUTO(closedirp) DIR *stream = fdopendir(*fd);
    size_t length = strlen(packer->name);

    if (!stream)
        return error_sys(err, errno, "list %s", packer->name);
    take_fd(fd);
    for (const struct dirent *child; (errno = 0, child = readdir(stream));) {
        if (strcmp(child->d_name, ".") == 0 || strcmp(child->d_name, "..") == 0)
            continue;
        size_t room = sizeof(packer->name) - length;
        if ((size_t)snprintf(packer->name + length, room, "/%s", child->d_name) >= room)
            return error_sys(err, ENAMETOOLONG, "copy %s", packer->name);
        if (pack_entry(packer, dirfd(stream), child->d_name, false, err) < 0)
            return -1;
        packer->name[length] = '\0';
    }
    return errno ? error_sys(err, errno, "list %s", packer->name) : 0;
}

static int pack_entry(struct packer *packer, int dir, const char *path, bool follow,
                      struct error *err)
{
    struct stat status;

    if (fstatat(dir, path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : error_sys(err, errno, "read %s", packer->name);

    if (S_ISLNK(status.st_mode)) {
        ssize_t size = readlinkat(dir, path, packer->block, PATH_MAX);
        if (size < 0)
            return error_sys(err, errno, "read link %s", packer->name);
        packer->block[size] = '\0';
        return (int)write_header(packer, &status, packer->block, err);
    }
    if (S_ISFIFO(status.st_mode))
        return (int)write_header(packer, &status, NULL, err);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return 0;

    AUTO(closep)
    int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (follow ? 0 : O_NOFOLLOW));
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, errno, "open %s", packer->name);
    if (!S_ISDIR(status.st_mode))
        return pack_file(packer, fd, &status, err);
    return write_header(packer, &status, NULL, err) < 0 ? -1 : pack_children(packer, &fd, err);
}

static void packer_free(struct packer *packer)
{
    /* Only a finished stream may get its padding and its end mark. */
    archive_write_fail(packer->archive);
    archive_write_free(packer->archive);
    archive_entry_linkresolver_free(packer->links);
    free(packer);
}
DEFINE_CLEANUP(struct packer *, packer_free)

int tree_pack(const char *path, bool follow, int out, struct error *err)
{
    struct stat status;

    if (fstatat(AT_FDCWD, path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0) {
        error_sys(err, errno, "%s", path);
        return error_as(err, err->errnum == ENOENT ? ERROR_NOT_FOUND : ERROR_INVALID);
    }
    if (S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is a device or a socket, which cannot be copied",
                         path);

    AUTO(packer_freep) struct packer *packer = calloc(1, sizeof(*packer));
    if (!packer)
        return error_sys(err, ENOMEM, "copy %s", path);
    packer->archive = archive_write_new();
    packer->links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(packer->links, ARCHIVE_FORMAT_TAR_GNUTAR);

    char name[PATH_MAX];
    tree_base_name(path, name, sizeof(name));
    snprintf(packer->name, sizeof(packer->name), "%s", name[0] ? name : ".");

    /* GNU tar stores names as bytes, whatever their encoding and the locale. */
    archive_write_set_format_gnutar(packer->archive);
    archive_write_set_bytes_per_block(packer->archive, BLOCK_BYTES);
    archive_write_set_bytes_in_last_block(packer->archive, 1);
    if (archive_write_open_fd(packer->archive, out) != ARCHIVE_OK)
        return write_failed(packer, err);
    if (pack_entry(packer, AT_FDCWD, path, follow, err) < 0)
        return -1;
    return archive_write_close(packer->archive) == ARCHIVE_OK ? 0 : write_failed(packer, err);
}

void tree_base_name(const char *path, char *name, size_t size)
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    snprintf(name, size, "%.*s", (int)(end - start), path + start);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        name[0] = '\0';
}
