#include "guest/agent/engine_storage.h"

#include "base/scope.h"
#include "guest/agent/folders.h"
#include "guest/agent/overlay.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define STORAGE "storage"

#define ENGINES_DIR "/var/lib/"
#define HOMES_DIR "/home/"
#define USER_STORAGE "/.local/share/containers"

enum { OPEN_FOLDERS = 32 };

static const char *const engines[] = { "buildkit", "containerd", "containers", "docker" };
static const char *const user_folders[] = { "/.local", "/.local/share", USER_STORAGE };

static bool has_podman(void)
{
    return access("/usr/bin/podman", F_OK) == 0;
}

/* Any change makes the overlay copy an entry from the image to the disk, with all its attributes.
 */
static int copy_up(const char *path, const struct stat *status, int type, struct FTW *place)
{
    const struct timespec times[] = { status->st_atim, status->st_mtim };

    (void)type;
    (void)place;
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

static int64_t room_left;

static int check_room(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)path;
    (void)type;
    (void)place;
    room_left -= status->st_size + status->st_blksize;
    errno = ENOSPC;
    return room_left < 0 ? -1 : 0;
}

static int remove_whiteout(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)type;
    (void)place;
    return overlay_is_whiteout(status) ? unlink(path) : 0;
}

/* Moves the folder out of the overlay, with all that the image or an earlier boot has put there. */
static int move_to_disk(int disk, const char *path, const char *kept)
{
    char real[PATH_MAX];
    char upper[PATH_MAX + sizeof("root")];
    char moved[PATH_MAX + 32];
    struct statvfs space = { 0 };

    fstatvfs(disk, &space);
    room_left = (int64_t)(space.f_bavail * space.f_frsize / 2);
    if (!realpath(path, real) || nftw(real, check_room, OPEN_FOLDERS, FTW_PHYS) != 0 ||
        nftw(real, copy_up, OPEN_FOLDERS, FTW_PHYS) != 0)
        return -1;
    snprintf(upper, sizeof(upper), "root%s", real);
    snprintf(moved, sizeof(moved), "/proc/self/fd/%d/%s", disk, kept);
    if (renameat(disk, upper, disk, kept) < 0)
        return -1;
    mkdirat(disk, upper, 0755); /* keeps the name in its parent's listing */
    return nftw(moved, remove_whiteout, OPEN_FOLDERS, FTW_PHYS);
}

static int mount_folder(int disk, const char *path, const char *name)
{
    char kept[NAME_MAX];

    snprintf(kept, sizeof(kept), STORAGE "/%s", name);
    folders_make(path);
    if (faccessat(disk, kept, F_OK, 0) < 0 && move_to_disk(disk, path, kept) < 0)
        return -1;

    AUTO(closep) int tree = open_tree(disk, kept, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 ? -1
                    : move_mount(tree, "", AT_FDCWD, path,
                                 MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS);
}

static void mount_or_log(int disk, const char *path, const char *name)
{
    if (mount_folder(disk, path, name) < 0)
        fprintf(stderr, "ramet: mount the disk at %s: %s\n", path, strerror(errno));
}

/* Rootless Podman keeps its layers in each user's home. Other images' homes are left alone. */
static void mount_for_users(int disk)
{
    AUTO(fclosep)
    FILE *users = has_podman() ? fopen("/etc/passwd", "re") : NULL;
    char path[PATH_MAX];
    char name[32];

    for (const struct passwd *user; users && (user = fgetpwent(users));) {
        if (strncmp(user->pw_dir, HOMES_DIR, strlen(HOMES_DIR)) != 0 ||
            access(user->pw_dir, F_OK) < 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(user_folders); i++) {
            snprintf(path, sizeof(path), "%s%s", user->pw_dir, user_folders[i]);
            if (mkdir(path, 0700) == 0 && lchown(path, user->pw_uid, user->pw_gid) < 0)
                rmdir(path);
        }
        snprintf(name, sizeof(name), "containers-%u", user->pw_uid);
        mount_or_log(disk, path, name);
    }
}

void engine_storage_mount(int disk)
{
    char path[32];

    mkdirat(disk, STORAGE, 0700);
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        snprintf(path, sizeof(path), ENGINES_DIR "%s", engines[i]);
        mount_or_log(disk, path, engines[i]);
    }
    mount_for_users(disk);
}

/* Returns what follows `start` in `path`, or NULL. */
static const char *after(const char *path, const char *start)
{
    return path && strncmp(path, start, strlen(start)) == 0 ? path + strlen(start) : NULL;
}

/* Returns what follows /home/USER, or NULL. */
static const char *in_home(const char *path)
{
    const char *user = after(path, HOMES_DIR);

    return user ? strchr(user, '/') : NULL;
}

size_t engine_storage_prefix(const char *path)
{
    const char *end = after(in_home(path), USER_STORAGE);

    if (end && !has_podman())
        return 0;
    for (size_t i = 0; i < COUNT_OF(engines) && !end; i++)
        end = after(after(path, ENGINES_DIR), engines[i]);
    return end && (!*end || *end == '/') ? (size_t)(end - path) : 0;
}

bool engine_storage_makes(const char *path)
{
    const char *rest = in_home(path);

    for (size_t i = 0; rest && i < COUNT_OF(user_folders); i++)
        if (strcmp(rest, user_folders[i]) == 0)
            return has_podman();
    return after(after(ENGINES_DIR, path), "/") || engine_storage_prefix(path) == strlen(path);
}
