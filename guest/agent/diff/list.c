/*
 * The overlay's upper folder names all that can have changed, so the image is entered only below a
 * folder that was deleted, replaced or renamed. The workload runs on, and a path may vanish at any
 * time.
 */
#include "guest/agent/diff/list.h"

#include "base/scope.h"
#include "guest/agent/diff/area.h"
#include "guest/agent/engine_storage.h"
#include "guest/agent/files/paths.h"
#include "guest/agent/mapped_files.h"
#include "guest/agent/overlay.h"
#include "guest/agent/stamps.h"
#include "proto/diff.h"

#include <fcntl.h>
#include <string.h>

enum { SEND_BYTES = 64 * 1024, FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

struct walk {
    struct area area;
    const char **filters;
    char path[PATH_MAX];
    char last[PATH_MAX]; /* the path that was listed before */
    struct writer out;
};

static int failed(const struct walk *walk, struct error *err)
{
    return area_lacks() ? 0 : error_sys(err, errno, "read %s", walk->path);
}

static bool is_wanted(const struct walk *walk)
{
    for (const char **filter = walk->filters; *filter; filter++)
        if (area_path_is_within(walk->path, *filter))
            return true;
    return false;
}

/* A container engine's storage is entered only for a filter that lies in it. */
static bool leads_to_wanted(const struct walk *walk)
{
    size_t storage = walk->area.is_root ? engine_storage_prefix(walk->path) : 0;

    for (const char **filter = walk->filters; *filter; filter++)
        if (area_path_is_within(*filter, walk->path) ||
            (area_path_is_within(walk->path, *filter) && strlen(*filter) >= storage))
            return !area_hides(&walk->area, walk->path);
    return false;
}

/* `status` is NULL for a path that is absent. */
static int put_path(struct walk *walk, const struct stat *status, struct error *err)
{
    uint32_t common = 0;

    if (!is_wanted(walk))
        return 0;
    while (walk->path[common] && walk->path[common] == walk->last[common])
        common++;
    memcpy(walk->last + common, walk->path + common, strlen(walk->path + common) + 1);
    put_u32(&walk->out, common);
    put_text(&walk->out, walk->path + common);
    put_u64(&walk->out, !status ? STAMP_ABSENT
                        : mapped_files_have(walk->path, status->st_ino)
                            ? STAMP_UNKNOWN
                            : stamps_of(&(struct stamps){ .salt = "" }, walk->path, status));
    return walk->out.size < SEND_BYTES ? 0 : path_send(&walk->out, err);
}

/* Gets an entry of `dir`, whose path is in `walk`. `data` is that of for_each_child. */
typedef int visitor(struct walk *walk, int dir, const char *name, int data, struct error *err);

/* Takes `fd`, which is negative after a failure to open the folder. */
static int for_each_child(struct walk *walk, int fd, visitor *visit, int data, struct error *err)
{
    AUTO(closedirp) DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    size_t length = strlen(walk->path);

    if (!dir)
        return failed(walk, err);
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));) {
        if (!path_is_child(entry))
            continue;
        if (path_append(walk->path, entry->d_name, err) < 0 ||
            (leads_to_wanted(walk) && visit(walk, fd, entry->d_name, data, err) < 0))
            return -1;
        walk->path[length] = '\0';
    }
    return errno ? failed(walk, err) : 0;
}

static int put_tree(struct walk *walk, int dir, const char *name, int as_absent, struct error *err)
{
    struct stat status;

    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return failed(walk, err);
    if (put_path(walk, as_absent ? NULL : &status, err) < 0)
        return -1;
    return S_ISDIR(status.st_mode)
               ? for_each_child(walk, openat(dir, name, FOLDER_FLAGS), put_tree, as_absent, err)
               : 0;
}

/* Lists all below the present folder. What the lower layer has there counts as absent. */
static int put_layer(struct walk *walk, enum layer layer, struct error *err)
{
    return for_each_child(walk, area_open_folder(&walk->area, layer, walk->path), put_tree,
                          layer == LAYER_LOWER, err);
}

/* `lower` is the folder whose entries show through `upper`, or -1. */
static int put_change(struct walk *walk, int upper, const char *name, int lower, struct error *err)
{
    struct stat status;

    if (fstatat(upper, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return failed(walk, err);
    if (put_path(walk, overlay_is_whiteout(&status) ? NULL : &status, err) < 0)
        return -1;

    AUTO(closep) int below = lower < 0 ? -1 : openat(lower, name, FOLDER_FLAGS);
    AUTO(closep) int folder = S_ISDIR(status.st_mode) ? openat(upper, name, FOLDER_FLAGS) : -1;
    if (S_ISDIR(status.st_mode) && folder < 0)
        return failed(walk, err);

    enum upper_folder kind = folder < 0 ? UPPER_OPAQUE : overlay_upper_folder(folder);
    if (below >= 0 && kind != UPPER_MERGED &&
        for_each_child(walk, take_fd(&below), put_tree, true, err) < 0)
        return -1;
    if (kind == UPPER_RENAMED)
        return put_layer(walk, LAYER_NOW, err);
    return folder < 0 ? 0 : for_each_child(walk, take_fd(&folder), put_change, below, err);
}

static int put_changes(struct walk *walk, struct error *err)
{
    const struct area *area = &walk->area;

    return area->layers[LAYER_UPPER] < 0
               ? 0
               : for_each_child(walk, area_open_folder(area, LAYER_UPPER, area->path), put_change,
                                area->layers[LAYER_LOWER], err);
}

/* The storage is on the disk itself, and has no upper folder; see engine_storage.h. */
static int put_storage(struct walk *walk, struct error *err)
{
    for (const char **filter = walk->filters; *filter; filter++) {
        snprintf(walk->path, PATH_MAX, "%.*s", (int)engine_storage_prefix(*filter), *filter);
        if (walk->path[0] &&
            (put_layer(walk, LAYER_LOWER, err) < 0 || put_layer(walk, LAYER_NOW, err) < 0))
            return -1;
    }
    return 0;
}

int diff_list(char **argv, struct error *err)
{
    static struct walk walk;
    struct area *area = &walk.area;
    struct stat top;

    if (area_open(argv, area, err) < 0)
        return -1;
    walk.filters = get_texts(&area->input);
    if (reader_check(&area->input, err) < 0)
        return -1;
    snprintf(walk.path, PATH_MAX, "%s", area->path);
    if (fstat(area->layers[LAYER_NOW], &top) < 0)
        return error_sys(err, errno, "read %s", area->path);
    /* The root's own mode and owner are the agent's choice, and not the image's. */
    if ((!area->is_root && put_path(&walk, &top, err) < 0) ||
        (strcmp(argv[2], "all") == 0 ? put_layer(&walk, LAYER_NOW, err) : put_changes(&walk, err)) <
            0 ||
        (area->is_root && put_storage(&walk, err) < 0))
        return -1;
    return path_send(&walk.out, err);
}
