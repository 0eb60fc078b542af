/* Reading and writing the bytes of files, in flat memory. */
#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/files/files.h"
#include "guest/agent/files/paths.h"
#include "guest/agent/helper.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

enum { BLOCK_BYTES = 128 * 1024 };

/* Stops early at the end of the file. Sets errno. */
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

/* The files of /proc and /sys are as long as they turn out to be. */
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
 * A file is written in place, so that its links, its mode and its watchers stay. What it held is
 * kept until all of the new bytes have come: until then those go to a spool.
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
    struct helper_owner owner = helper_owner();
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
    AUTO(writer_clear) struct writer out = { 0 }; /* the host reads only once it has sent all */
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
