/* The file helpers that answer once: all but write and watch. Memory use does not grow with a
 * file's size. */
#include "guest/agent/files/files.h"

#include "base/scope.h"
#include "guest/agent/files/paths.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { SEND_BYTES = 64 * 1024, WALK_FDS = 64 };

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
    int count = scandir(path, &children, path_is_child, alphasort);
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

    bool known = path_size_is_true(fd, &status);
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
        path_copy_bytes(fd, STDOUT_FILENO, known ? end - first : UINT64_MAX) < 0)
        return path_error("read", path, err);
    return 0;
}
