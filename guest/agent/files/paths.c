#include "guest/agent/files/paths.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

enum { METADATA_MAX_BYTES = 8192, BLOCK_BYTES = 128 * 1024 };

int path_append(char path[PATH_MAX], const char *name, struct error *err)
{
    size_t length = strcmp(path, "/") == 0 ? 0 : strlen(path);

    if (length + 1 + strlen(name) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "a path is over the limit of %d bytes: %.100s...",
                         PATH_MAX - 1, path);
    snprintf(path + length, PATH_MAX - length, "/%s", name);
    return 0;
}

int path_resolve(const char *given, char path[PATH_MAX], struct error *err)
{
    bool tilde = given[0] == '~' && (given[1] == '\0' || given[1] == '/');
    AUTO(freep) char *whole = NULL;
    char *state;

    if (asprintf(&whole, "%s/%s", given[0] == '/' ? "" : account_helper_home(), given + tilde) <
        0) {
        whole = NULL;
        return error_sys(err, ENOMEM, "resolve a path");
    }
    snprintf(path, PATH_MAX, "/");
    for (char *name = strtok_r(whole, "/", &state); name; name = strtok_r(NULL, "/", &state)) {
        char *last = strrchr(path, '/');

        if (strcmp(name, "..") == 0)
            last[last == path] = '\0';
        else if (strcmp(name, ".") != 0 && path_append(path, name, err) < 0)
            return -1;
    }
    return 0;
}

int path_make_folder(const char *path)
{
    struct file_owner owner = account_helper_owner();

    if (mkdir(path, 0755) < 0)
        return -1;
    /* Some filesystems have no owners. */
    return lchown(path, owner.uid, owner.gid) < 0 && errno != EPERM ? -1 : 0;
}

int path_is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

int path_make_parents(char path[PATH_MAX], struct error *err)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (path_make_folder(path) < 0 && errno != EEXIST)
            return path_error("create the folder", path, err);
        *slash = '/';
    }
    return 0;
}

int path_error(const char *verb, const char *path, struct error *err)
{
    error_sys(err, errno, "%s %s", verb, path);
    switch (err->errnum) {
    case ENOENT:
        return error_as(err, ERROR_NOT_FOUND);
    case ENOSPC:
    case EDQUOT:
        return error_as(err, ERROR_NO_SPACE);
    case EIO:
    case ENOMEM:
        return -1;
    default:
        return error_as(err, ERROR_INVALID);
    }
}

static void put_metadata(const char *path, struct writer *out)
{
    const size_t prefix = strlen(FILES_METADATA_PREFIX);
    char names[METADATA_MAX_BYTES];
    char value[METADATA_MAX_BYTES];
    ssize_t size = listxattr(path, names, sizeof(names));

    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        ssize_t length = strncmp(name, FILES_METADATA_PREFIX, prefix) == 0
                             ? getxattr(path, name, value, sizeof(value) - 1)
                             : -1;
        if (length < 0 || out->size > FRAME_MAX_PAYLOAD / 2)
            continue;
        value[length] = '\0';
        put_text(out, name + prefix);
        put_text(out, value);
    }
}

int path_put_entry(const char *path, struct writer *out, mode_t *mode)
{
    char link[PATH_MAX];
    char resolved[PATH_MAX];
    struct stat target;
    struct stat status;

    if (lstat(path, &status) < 0)
        return -1;

    ssize_t length = S_ISLNK(status.st_mode) ? readlink(path, link, sizeof(link) - 1) : 0;
    bool leads = length > 0 && realpath(path, resolved) && stat(path, &target) == 0;
    link[length > 0 ? length : 0] = '\0';
    put_text(out, path);
    put_u32(out, status.st_mode);
    put_u32(out, leads ? target.st_mode : 0);
    put_u64(out, (uint64_t)status.st_size);
    put_text(out, account_user_name(status.st_uid));
    put_text(out, account_group_name(status.st_gid));
    put_u64(out, (uint64_t)status.st_mtim.tv_sec);
    put_u32(out, (uint32_t)status.st_mtim.tv_nsec);
    put_u64(out, status.st_ino);
    put_u64(out, (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec);
    put_text(out, link);
    put_text(out, leads ? resolved : link);
    put_metadata(path, out);
    if (mode)
        *mode = status.st_mode;
    return 0;
}

int path_frame_entry(const char *path, struct writer *out, mode_t *mode, struct error *err)
{
    AUTO(writer_clear) struct writer fields = { 0 };

    if (path_put_entry(path, &fields, mode) < 0) {
        errno = errno == ENOTDIR ? ENOENT : errno;
        return path_error("find", path, err);
    }
    put_frame(out, FILES_ENTRY, 0, fields.data, fields.size);
    return 0;
}

int path_send(struct writer *out, struct error *err)
{
    int result = io_write_all(STDOUT_FILENO, out->data, out->size);

    out->size = 0;
    return result < 0 ? error_sys(err, errno, "answer the host") : 0;
}

int path_copy_bytes(int from, int to, uint64_t count)
{
    char block[BLOCK_BYTES];

    while (count > 0) {
        ssize_t size = read(from, block, MIN(count, sizeof(block)));

        if (size <= 0)
            return (int)size;
        if (io_write_all(to, block, (size_t)size) < 0)
            return -1;
        count -= (uint64_t)size;
    }
    return 0;
}

bool path_size_is_true(int fd, const struct stat *status)
{
    struct statvfs filesystem;

    return S_ISREG(status->st_mode) && fstatvfs(fd, &filesystem) == 0 && filesystem.f_blocks > 0;
}
