#include "guest/agent/diff/area.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/authority.h"
#include "guest/agent/engine_storage.h"
#include "guest/agent/files/paths.h"
#include "guest/agent/filesystems.h"
#include "guest/agent/identity.h"
#include "guest/agent/mapped_files.h"
#include "guest/agent/modules.h"
#include "guest/agent/mounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

enum { BLOCK_BYTES = 64 * 1024 };

int area_read_input(struct reader *input, struct error *err)
{
    static struct writer all;

    for (ssize_t count = BLOCK_BYTES; count == BLOCK_BYTES;) {
        count = io_read_all(STDIN_FILENO, writer_extend(&all, BLOCK_BYTES), BLOCK_BYTES);
        if (count < 0)
            return error_sys(err, errno, "read the host's request");
        all.size -= (size_t)(BLOCK_BYTES - count);
    }
    *input = (struct reader){ .data = all.data, .size = all.size };
    return 0;
}

/* Returns the mount at `path`, without the mounts below it. */
static int open_alone(const char *path)
{
    return open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

static int open_root(struct area *area, int disk, struct error *err)
{
    area->layers[LAYER_UPPER] = openat(disk, FILESYSTEMS_UPPER, O_PATH | O_CLOEXEC);
    if (area->layers[LAYER_UPPER] < 0)
        return error_sys(err, errno, "open the root's changes");
    area->layers[LAYER_LOWER] = filesystems_open_image(err);
    return area->layers[LAYER_LOWER] < 0 ? -1 : 0;
}

static int open_mount(struct area *area, int disk, const char *key, struct error *err)
{
    struct statx status;

    if (statx(AT_FDCWD, area->path, 0, 0, &status) < 0 ||
        !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return error_set(err, ERROR_CONFLICT, "%s has been unmounted", area->path);
    if (*key)
        return mounts_open_layers(disk, key, &area->layers[LAYER_LOWER], &area->layers[LAYER_UPPER],
                                  err);
    area->layers[LAYER_LOWER] = area->layers[LAYER_NOW];
    area->layers[LAYER_UPPER] = -1;
    return 0;
}

int area_open(char **argv, struct area *area, struct error *err)
{
    AUTO(closep) int disk = filesystems_open_disk(err);

    *area = (struct area){ .path = argv[0], .is_root = strcmp(argv[0], "/") == 0 };
    if (disk < 0 || mapped_files_load(disk, err) < 0 || area_read_input(&area->input, err) < 0)
        return -1;
    area->mounts = get_texts(&area->input);
    if (reader_check(&area->input, err) < 0)
        return -1;
    if ((area->layers[LAYER_NOW] = open_alone(area->path)) < 0)
        return error_sys(err, errno, "open %s", area->path);
    return area->is_root ? open_root(area, disk, err) : open_mount(area, disk, argv[1], err);
}

static int open_below(int top, const char *rest)
{
    const struct open_how how = { .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                                  .resolve = RESOLVE_NO_SYMLINKS };

    rest += *rest == '/';
    return (int)syscall(SYS_openat2, top, *rest ? rest : ".", &how, sizeof(how));
}

int area_open_folder(const struct area *area, enum layer layer, const char *path)
{
    size_t storage = area->is_root && layer == LAYER_NOW ? engine_storage_prefix(path) : 0;

    if (!storage)
        return open_below(area->layers[layer], path + strlen(area->path));

    AUTO(freep) char *folder = strndup(path, storage);
    AUTO(closep) int top = open_alone(folder);
    return top < 0 ? -1 : open_below(top, path + storage);
}

bool area_lacks(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

bool area_path_is_within(const char *path, const char *folder)
{
    size_t length = folder[1] ? strlen(folder) : 0;

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

bool area_hides(const struct area *area, const char *path)
{
    for (const char **mount = area->mounts; *mount; mount++)
        if (area_path_is_within(path, *mount) && !area_path_is_within(area->path, *mount))
            return true;
    return area->is_root && (identity_writes(path) || authority_writes(path));
}

bool area_makes_folder(const struct area *area, const char *path)
{
    static const char *const fixed[] = { "/dev", "/etc", "/proc", "/run", "/sys", "/tmp" };
    static char modules[PATH_MAX];

    for (const char **mount = area->mounts; *mount; mount++)
        if (area_path_is_within(*mount, path))
            return true;
    if (!area->is_root)
        return false;
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (strcmp(path, fixed[i]) == 0)
            return true;
    if (!modules[0] && !realpath(modules_folders().usual, modules))
        strcpy(modules, "/");
    return area_path_is_within(modules, path) || engine_storage_makes(path) ||
           authority_makes(path);
}

/* The last name is kept, since it may be a link that has changed, unless a slash follows it. */
static char *resolve(const char *path)
{
    char real[PATH_MAX];
    char *whole = NULL;

    for (const char *end = strrchr(path, '/'); end && end > path;
         end = memrchr(path, '/', (size_t)(end - path))) {
        AUTO(freep) char *folder = strndup(path, (size_t)(end - path));

        if (realpath(folder, real) && asprintf(&whole, "%s%s", real[1] ? real : "", end) >= 0)
            return whole;
    }
    return strdup(path);
}

int area_resolve(char **argv, struct error *err)
{
    AUTO(writer_clear) struct writer out = { 0 };
    struct reader input;

    (void)argv;
    if (area_read_input(&input, err) < 0)
        return -1;

    AUTO(freep) const char **paths = get_texts(&input);
    if (reader_check(&input, err) < 0)
        return -1;
    for (const char **path = paths; *path; path++)
        *path = resolve(*path);
    put_texts(&out, paths);
    return path_send(&out, err);
}
