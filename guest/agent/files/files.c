/* The file helpers that answer once: all but watch. Memory use does not grow with a file's size. */
#include "guest/agent/files/files.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "guest/agent/files/paths.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

enum { SEND_BYTES = 64 * 1024, BLOCK_BYTES = 128 * 1024, WALK_FDS = 64 };

static int send_entry(const char *path, struct error *err)
{
    AUTO(writer_clear) struct writer out = { 0 };

    return path_frame_entry(path, &out, NULL, err) < 0 ? -1 : path_send(&out, err);
}

int files_stat(char **argv, struct error *err)
{
    char path[PATH_MAX];

    return path_resolve(argv[0], path, err) < 0 ? -1 : send_entry(path, err);
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int list_folder(char path[PATH_MAX], long depth, struct writer *out, struct error *err);

static int list_child(char path[PATH_MAX], long depth, struct writer *out, struct error *err)
{
    mode_t mode = 0;

    /* An entry that is removed during the listing is left out. */
    if (path_frame_entry(path, out, &mode, err) < 0 ||
        (S_ISDIR(mode) && depth > 1 && list_folder(path, depth - 1, out, err) < 0))
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return out->size < SEND_BYTES ? 0 : path_send(out, err);
}

static int list_folder(char path[PATH_MAX], long depth, struct writer *out, struct error *err)
{
    AUTO(freep) struct dirent **children = NULL;
    int count = scandir(path, &children, is_child, alphasort);
    int result = count < 0 ? path_error("list", path, err) : 0;
    size_t length = strlen(path);

    for (int i = 0; i < count; i++) {
        if (result == 0 && (result = path_append(path, children[i]->d_name, err)) == 0)
            result = list_child(path, depth, out, err);
        path[length] = '\0';
        free(children[i]);
    }
    return result;
}

int files_list(char **argv, struct error *err)
{
    AUTO(writer_clear) struct writer out = { 0 };
    long depth = strtol(*argv++, NULL, 10);
    char path[PATH_MAX];

    for (; *argv; argv++)
        if (path_resolve(*argv, path, err) < 0 || list_folder(path, depth, &out, err) < 0)
            return -1;
    return path_send(&out, err);
}

int files_mkdir(char **argv, struct error *err)
{
    char path[PATH_MAX];
    struct stat status;

    if (path_resolve(argv[0], path, err) < 0 || path_make_parents(path, err) < 0)
        return -1;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, ERROR_EXISTS, "the folder %s already exists", path);
    return path_make_folder(path) < 0 ? path_error("create the folder", path, err)
                                      : send_entry(path, err);
}

int files_move(char **argv, struct error *err)
{
    char source[PATH_MAX];
    char destination[PATH_MAX];
    struct stat status;

    if (path_resolve(argv[0], source, err) < 0 || path_resolve(argv[1], destination, err) < 0)
        return -1;
    if (lstat(source, &status) < 0)
        return path_error("move", source, err);
    if (path_make_parents(destination, err) < 0)
        return -1;
    if (rename(source, destination) == 0)
        return send_entry(destination, err);
    path_error("to", destination, err);
    return error_wrap(err, "move %s", source);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int files_remove(char **argv, struct error *err)
{
    char path[PATH_MAX];

    if (path_resolve(argv[0], path, err) < 0)
        return -1;
    if (strcmp(path, "/") == 0)
        return error_set(err, ERROR_INVALID, "the root folder cannot be removed");
    if (nftw(path, remove_one, WALK_FDS, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT &&
        errno != ENOTDIR)
        return path_error("remove", path, err);
    return 0;
}

/* Copies `count` bytes, or fewer at the end of the file. A failure sets errno. */
static int copy_bytes(int from, int to, uint64_t count)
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

/* Returns false for files such as those of /proc and /sys, whose st_size is not their length. */
static bool size_is_true(int fd, const struct stat *status)
{
    struct statvfs filesystem;

    return S_ISREG(status->st_mode) && fstatvfs(fd, &filesystem) == 0 && filesystem.f_blocks > 0;
}

int files_read(char **argv, struct error *err)
{
    AUTO(writer_clear) struct writer extent = { 0 };
    AUTO(writer_clear) struct writer out = { 0 };
    char path[PATH_MAX];
    struct stat status;

    if (path_resolve(argv[0], path, err) < 0)
        return -1;

    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return path_error("read", path, err);
    if (S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "path '%s' is a directory", path);

    bool known = size_is_true(fd, &status);
    uint64_t size = (uint64_t)status.st_size;
    uint64_t first = strtoull(argv[1], NULL, 10);
    uint64_t last = strtoull(argv[2], NULL, 10);
    uint64_t end = argv[1][0] && argv[2][0] && last < size ? last + 1 : size;

    first = !argv[1][0] && argv[2][0] ? size - MIN(last, size) : MIN(first, end);
    put_u8(&extent, known);
    put_u64(&extent, first);
    put_u64(&extent, end - first);
    put_u64(&extent, size);
    put_frame(&out, FILES_EXTENT, 0, extent.data, extent.size);
    if (path_send(&out, err) < 0)
        return -1;
    if ((known && lseek(fd, (off_t)first, SEEK_SET) < 0) ||
        copy_bytes(fd, STDOUT_FILENO, known ? end - first : UINT64_MAX) < 0)
        return path_error("read", path, err);
    return 0;
}

/*
 * A file is written in place, so that it keeps its links, its mode and its watchers. For a file
 * that exists, the new bytes go to a spool first, and replace the old contents once all have come.
 */
struct upload {
    char path[PATH_MAX];
    int fd;
    int spool;
    bool created;
};

static void upload_abandon(struct upload *upload)
{
    if (upload->created)
        unlink(upload->path);
    closep(&upload->fd);
    closep(&upload->spool);
}

static int open_spool(void)
{
    char name[] = "/.ramet-upload-XXXXXX";
    int fd = open("/", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (fd < 0 && (fd = mkostemp(name, O_CLOEXEC)) >= 0)
        unlink(name);
    return fd;
}

static int upload_begin(struct upload *upload, const char *given, struct error *err)
{
    const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;
    struct file_owner owner = account_helper_owner();
    struct stat status;

    if (path_resolve(given, upload->path, err) < 0 || path_make_parents(upload->path, err) < 0)
        return -1;
    upload->fd = open(upload->path, flags | O_EXCL, 0666);
    upload->created = upload->fd >= 0;
    if (!upload->created && errno == EEXIST)
        upload->fd = open(upload->path, flags, 0666);
    if (upload->fd < 0 || fstat(upload->fd, &status) < 0)
        return path_error("write", upload->path, err);
    if (!S_ISREG(status.st_mode))
        return 0;
    if (size_is_true(upload->fd, &status) &&
        (status.st_uid != owner.uid || status.st_gid != owner.gid) &&
        fchown(upload->fd, owner.uid, owner.gid) < 0 && errno != EPERM)
        return path_error("set the owner of", upload->path, err);
    if (!upload->created && (upload->spool = open_spool()) < 0)
        return path_error("make room for", upload->path, err);
    return 0;
}

static int replace_metadata(int fd, char **pairs)
{
    char names[XATTR_LIST_MAX];
    char key[XATTR_NAME_MAX + 1];
    ssize_t size = flistxattr(fd, names, sizeof(names));

    for (const char *name = names; name - names < size; name += strlen(name) + 1)
        if (strncmp(name, FILES_METADATA_PREFIX, strlen(FILES_METADATA_PREFIX)) == 0 &&
            fremovexattr(fd, name) < 0)
            return -1;
    for (; *pairs; pairs++) {
        int length = (int)strcspn(*pairs, "=");
        const char *value = *pairs + length + ((*pairs)[length] == '=');

        snprintf(key, sizeof(key), FILES_METADATA_PREFIX "%.*s", length, *pairs);
        if (fsetxattr(fd, key, value, strlen(value), 0) < 0)
            return -1;
    }
    return 0;
}

static int upload_end(struct upload *upload, char **metadata, struct writer *out, struct error *err)
{
    if (upload->spool >= 0 &&
        (lseek(upload->spool, 0, SEEK_SET) < 0 || ftruncate(upload->fd, 0) < 0 ||
         copy_bytes(upload->spool, upload->fd, UINT64_MAX) < 0))
        return path_error("write", upload->path, err);
    if (replace_metadata(upload->fd, metadata) < 0)
        return path_error("set the metadata of", upload->path, err);
    upload->created = false;
    upload_abandon(upload);
    return path_frame_entry(upload->path, out, NULL, err);
}

static int upload_step(struct upload *upload, const struct frame *frame, char **metadata,
                       struct writer *out, struct error *err)
{
    struct reader fields = { .data = frame->data, .size = frame->size };

    if (frame->type == FILES_BEGIN)
        return upload_begin(upload, get_text(&fields), err);
    if (frame->type == FILES_END)
        return upload_end(upload, metadata, out, err);
    if (io_write_all(upload->spool >= 0 ? upload->spool : upload->fd, frame->data, frame->size) < 0)
        return path_error("write", upload->path, err);
    return 0;
}

int files_write(char **argv, struct error *err)
{
    AUTO(upload_abandon) struct upload upload = { .fd = -1, .spool = -1 };
    AUTO(writer_clear) struct writer in = { 0 };
    /* sent last, since the host reads only after it has sent all */
    AUTO(writer_clear) struct writer out = { 0 };
    struct frame frame;
    ssize_t count;

    while ((count = read(STDIN_FILENO, writer_extend(&in, BLOCK_BYTES), BLOCK_BYTES)) > 0) {
        size_t used = 0;

        in.size -= BLOCK_BYTES - (size_t)count;
        for (; (count = frame_parse(in.data + used, in.size - used, &frame, err));
             used += (size_t)count)
            if (count < 0 || upload_step(&upload, &frame, argv, &out, err) < 0)
                return -1;
        writer_consume(&in, used);
    }
    if (upload.fd >= 0)
        return error_set(err, ERROR_INVALID, "the upload of %s was cut short", upload.path);
    return path_send(&out, err);
}
