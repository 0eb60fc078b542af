#include "base/file.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static int walk(int dir, const char *path, bool create, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    AUTO(closep) int at = openat(dir, path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);

    for (char **part = parts; at >= 0 && *part; part++) {
        if (**part == '\0')
            continue;
        int next = openat(at, *part, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (next < 0 && errno == ENOENT && create &&
            (mkdirat(at, *part, 0700) == 0 || errno == EEXIST))
            next = openat(at, *part, O_PATH | O_DIRECTORY | O_CLOEXEC);
        closep(&at);
        at = next;
    }

    int fd = at < 0 ? -1 : openat(at, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, errno, "%s folder %s", create ? "create" : "open", path);
    return fd;
}

int dir_open(int dir, const char *path, struct error *err)
{
    return walk(dir, path, false, err);
}

int dir_ensure(int dir, const char *path, struct error *err)
{
    return walk(dir, path, true, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

GPtrArray *dir_list(int dir, struct error *err)
{
    /* The folder is opened anew, because listing moves the position that copies of `dir` share. */
    AUTO(closep) int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closedirp) DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        error_sys(err, errno, "list folder");
        return NULL;
    }
    take_fd(&fd);

    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            g_ptr_array_add(names, g_strdup(entry->d_name));
    g_ptr_array_sort(names, compare_names);
    return names;
}

int dir_remove(int dir, const char *name, struct error *err)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return error_sys(err, errno, "remove %s", name);

    AUTO(closep) int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, errno, "remove %s", name);
    g_autoptr(GPtrArray) names = dir_list(fd, err);
    if (!names)
        return error_wrap(err, "remove %s", name);
    for (guint i = 0; i < names->len; i++)
        if (dir_remove(fd, names->pdata[i], err) < 0)
            return error_wrap(err, "remove %s", name);
    if (unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_sys(err, errno, "remove %s", name);
    return 0;
}

int scratch_create(struct scratch *scratch, int parent, struct error *err)
{
    uint8_t random[8];

    io_random(random, sizeof(random));
    io_hex(random, sizeof(random), scratch->name);
    scratch->fd = dir_ensure(parent, scratch->name, err);
    if (scratch->fd < 0)
        return -1;
    scratch->parent = parent;
    return 0;
}

int scratch_commit(struct scratch *scratch, int dir, const char *name, struct error *err)
{
    if (dir_remove(dir, name, err) < 0)
        return -1;
    if (fsync(scratch->fd) < 0 || renameat(scratch->parent, scratch->name, dir, name) < 0)
        return error_sys(err, errno, "store %s", name);
    scratch->parent = -1;
    return fsync(dir) < 0 ? error_sys(err, errno, "store %s", name) : 0;
}

void scratch_discard(struct scratch *scratch)
{
    struct error ignored; /* the next daemon empties the scratch area */

    if (scratch->parent >= 0)
        dir_remove(scratch->parent, scratch->name, &ignored);
    closep(&scratch->fd);
    scratch->parent = -1;
}

int file_open(int dir, const char *name, struct error *err)
{
    /* O_NONBLOCK keeps a FIFO from blocking the open, and means nothing to a regular file. */
    AUTO(closep) int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, errno, "open %s", name);
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a regular file", name);
    return take_fd(&fd);
}

int file_create(int dir, const char *name, struct error *err)
{
    int fd = openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd < 0 ? error_sys(err, errno, "create %s", name) : fd;
}

int file_protect(int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0 ||
        (S_ISREG(status.st_mode) && (status.st_mode & 0222) && fchmod(fd, 0400) < 0))
        return error_sys(err, errno, "make a file read-only");
    return 0;
}

GBytes *file_read_fd(int fd, const char *name, size_t max_bytes, struct error *err)
{
    g_autoptr(GString) data = g_string_new(NULL);
    char block[64 * 1024];

    for (ssize_t count; (count = io_read_all(fd, block, sizeof(block))) != 0;) {
        if (count < 0) {
            error_sys(err, errno, "read %s", name);
            return NULL;
        }
        if ((size_t)count > max_bytes - data->len) {
            error_set(err, ERROR_LIMIT, "%s is larger than the limit of %zu bytes", name,
                      max_bytes);
            return NULL;
        }
        g_string_append_len(data, block, count);
    }
    return g_string_free_to_bytes(TAKE(data));
}

GBytes *file_read(int dir, const char *name, size_t max_bytes, struct error *err)
{
    AUTO(closep) int fd = file_open(dir, name, err);

    return fd < 0 ? NULL : file_read_fd(fd, name, max_bytes, err);
}

int file_write(int dir, const char *name, const void *data, size_t size, bool sync,
               struct error *err)
{
    AUTO(closep) int fd = file_create(dir, name, err);

    if (fd < 0)
        return -1;
    if (io_write_all(fd, data, size) < 0 || (sync && fsync(fd) < 0))
        return error_sys(err, errno, "write %s", name);
    return 0;
}

int file_copy(int source, int dir, const char *name, struct error *err)
{
    AUTO(closep) int fd = file_create(dir, name, err);
    off_t offset = 0;
    ssize_t count;

    if (fd < 0)
        return -1;
    do
        count = sendfile(fd, source, &offset, 1 << 30);
    while (count > 0 || (count < 0 && errno == EINTR));
    if (count < 0 || fsync(fd) < 0)
        return error_sys(err, errno, "write %s", name);
    return 0;
}

int file_anonymous(const char *label, const void *data, size_t size, struct error *err)
{
    AUTO(closep) int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || io_pwrite_all(fd, data, size, 0) < 0)
        return error_sys(err, errno, "hold the %s in memory", label);
    return take_fd(&fd);
}

int file_next_extent(int fd, off_t *start, off_t *end, struct error *err)
{
    *start = lseek(fd, *start, SEEK_DATA);
    if (*start < 0 && errno == ENXIO)
        return 0;
    *end = *start < 0 ? -1 : lseek(fd, *start, SEEK_HOLE);
    return *end < 0 ? error_sys(err, errno, "find data in a sparse file") : 1;
}

int file_copy_range(int from, uint64_t offset, uint64_t size, int to, uint64_t position,
                    struct error *err)
{
    off_t last = (off_t)(offset + size);
    off_t at = (off_t)offset;
    off_t end = 0;
    int found = 0;

    while (at < last && (found = file_next_extent(from, &at, &end, err)) > 0) {
        end = MIN(end, last);
        for (lseek(to, at + (off_t)(position - offset), SEEK_SET); at < end;) {
            ssize_t count = sendfile(to, from, &at, (size_t)(end - at));

            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "copy a file");
        }
    }
    return MIN(found, 0);
}
