#include "guest/agent/mounts.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/account.h"
#include "guest/agent/filesystems.h"
#include "guest/agent/folders.h"
#include "guest/agent/pmem.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <linux/blkpg.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>

/* A writable mount has its changes in ON_DISK/KEY/UPPER, and what it began with in LOWER/KEY. */
#define ON_DISK "mounts"
#define UPPER "upper"
#define LOWER "/run/ramet/mounts"
#define READER_LOCK LOWER "/reading"
#define READER_DISK LOWER "/disk"

/* linux/fs.h has these, but cannot be included beside sys/mount.h. */
#define FREEZE_FILESYSTEM _IOWR('X', 119, int)
#define THAW_FILESYSTEM _IOWR('X', 120, int)

/* The size of READER_LOCK says why the disk is frozen. */
enum { THAWED, BEING_READ, FOR_GOOD };

/* Inodes get their times from a clock that moves at least this often. */
enum { CLOCK_TICK_US = 10 * 1000 };

struct mount {
    const char *key;
    const char *path;
    uint64_t offset;
    uint64_t size;
    uint32_t flags;
};

static int disk = -1;
static int partitions;
static bool has_writable;

void mounts_prepare(int fd)
{
    disk = fd;
}

static int add_partition(const struct mount *mount, char *device, size_t size)
{
    struct blkpg_partition partition = { .start = (long long)mount->offset,
                                         .length = (long long)mount->size,
                                         .pno = ++partitions };
    struct blkpg_ioctl_arg request = { .op = BLKPG_ADD_PARTITION,
                                       .datalen = sizeof(partition),
                                       .data = &partition };
    int length = snprintf(device, size, "/dev/pmem%d", pmem_last());
    AUTO(closep) int whole = open(device, O_RDONLY | O_CLOEXEC);

    snprintf(device + length, size - (size_t)length, "p%d", partition.pno);
    return whole < 0 ? -1 : ioctl(whole, BLKPG, &request);
}

static int write_map(pid_t pid, const char *file, unsigned id)
{
    char path[48];
    char map[32];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    snprintf(map, sizeof(map), "0 %u 1", id);
    return io_write_text(AT_FDCWD, path, map);
}

/* Returns a user namespace in which `owner` is root. Only a process can create one. */
static int open_id_map(const struct account *owner)
{
    struct clone_args arguments = { .flags = CLONE_NEWUSER };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    char path[48];

    if (pid < 0)
        return -1;
    if (pid == 0)
        for (;;)
            pause();
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);

    int map = write_map(pid, "uid_map", owner->uid) < 0 || write_map(pid, "gid_map", owner->gid) < 0
                  ? -1
                  : open(path, O_RDONLY | O_CLOEXEC);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, __WALL);
    return map;
}

static int mount_lower(const struct mount *mount, const struct account *owner, const char *target)
{
    AUTO(closep) int context = fsopen("erofs", FSOPEN_CLOEXEC);
    char device[32];

    if (context < 0 || add_partition(mount, device, sizeof(device)) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "dax", "always", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;

    AUTO(closep) int tree = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    if (tree < 0)
        return -1;
    if (mount->flags & MOUNT_OWNED && (owner->uid || owner->gid)) {
        AUTO(closep) int map = open_id_map(owner);
        struct mount_attr mapped = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)map };

        if (map < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &mapped, sizeof(mapped)) < 0)
            return -1;
    }
    return move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS);
}

/* An overlay's root shows the upper folder's owner and mode, so a new one gets the lower's. */
static int make_upper(const char *own, const char *lower)
{
    char path[PATH_MAX];
    struct stat root;

    snprintf(path, sizeof(path), "%s/work", own);
    folders_make(path);
    snprintf(path, sizeof(path), "%s/" UPPER, own);
    if (mkdir(path, 0700) < 0)
        return errno == EEXIST ? 0 : -1;
    if (stat(lower, &root) < 0 || chown(path, root.st_uid, root.st_gid) < 0 ||
        chmod(path, root.st_mode & ALLPERMS) < 0)
        return -1;
    return utimensat(AT_FDCWD, path, (const struct timespec[]){ root.st_atim, root.st_mtim }, 0);
}

static int mount_writable(const struct mount *wanted, const struct account *owner)
{
    char seen[NAME_MAX];
    char own[NAME_MAX];
    char options[PATH_MAX];

    snprintf(seen, sizeof(seen), LOWER "/%s", wanted->key);
    snprintf(own, sizeof(own), "/proc/self/fd/%d/" ON_DISK "/%s", disk, wanted->key);
    snprintf(options, sizeof(options),
             "lowerdir=%s,upperdir=%s/" UPPER ",workdir=%s/work,redirect_dir=on", seen, own, own);
    mkdir(LOWER, 0700);
    mkdir(READER_DISK, 0700);
    mkdir(seen, 0700);
    has_writable = true;
    if (mount_lower(wanted, owner, seen) < 0 || make_upper(own, seen) < 0)
        return -1;
    return mount("overlay", wanted->path, "overlay", MS_NOATIME, options);
}

int mounts_op(struct reader *args, struct error *err)
{
    const char *user = get_text(args);
    struct account owner = { 0 };

    if (partitions > 0)
        return 0;
    while (args->size > 0) {
        struct mount mount = { .key = get_text(args) };

        mount.path = get_text(args);
        mount.offset = get_u64(args);
        mount.size = get_u64(args);
        mount.flags = get_u32(args);
        if (reader_check(args, err) < 0 ||
            (mount.flags & MOUNT_OWNED && account_find(user, &owner, err) < 0))
            return -1;
        folders_make(mount.path);
        if ((mount.flags & MOUNT_WRITABLE ? mount_writable(&mount, &owner)
                                          : mount_lower(&mount, &owner, mount.path)) < 0)
            return error_sys(err, errno, "mount at %s", mount.path);
    }
    return 0;
}

static int open_lower(const char *key, struct error *err)
{
    char path[NAME_MAX];
    struct statfs filesystem;

    snprintf(path, sizeof(path), LOWER "/%s", key);

    AUTO(closep) int lower = open(path, O_PATH | O_CLOEXEC);
    if (fstatfs(lower, &filesystem) < 0 || filesystem.f_type != EROFS_SUPER_MAGIC_V1)
        return error_set(err, ERROR_NOT_FOUND, "%s has been unmounted", path);
    return take_fd(&lower);
}

int mounts_open_layers(int disk_mount, const char *key, int *lower, int *upper, struct error *err)
{
    char path[NAME_MAX];

    snprintf(path, sizeof(path), ON_DISK "/%s/" UPPER, key);
    if ((*lower = open_lower(key, err)) < 0)
        return -1;
    *upper = openat(disk_mount, path, O_PATH | O_CLOEXEC);
    return *upper < 0 ? error_sys(err, errno, "open the changes") : 0;
}

static int open_disk(int mount)
{
    return openat(mount, ".", O_RDONLY | O_CLOEXEC);
}

/* Both stay open until the helper ends. */
static int reader_lock = -1;
static int reader_disk = -1;

static off_t state_of(int lock)
{
    return lseek(lock, 0, SEEK_END);
}

static void thaw(int frozen, int lock)
{
    ioctl(frozen, THAW_FILESYSTEM, 0);
    if (ftruncate(lock, THAWED) < 0)
        unlink(READER_LOCK);
}

/*
 * A process that waits for the frozen disk may hold a lock of the workload's overlay. So the reader
 * has an overlay of its own, in a mount namespace of its own. Returns the upper folder.
 */
static int enter_own_overlay(int disk_mount, const char *key, struct error *err)
{
    char lower[NAME_MAX];
    char upper[NAME_MAX];
    char options[PATH_MAX];
    AUTO(closep) int mounted = open_lower(key, err);

    snprintf(lower, sizeof(lower), LOWER "/%s", key);
    snprintf(upper, sizeof(upper), READER_DISK "/" ON_DISK "/%s/" UPPER, key);
    snprintf(options, sizeof(options), "lowerdir=%s:%s,redirect_dir=follow,index=off", upper,
             lower);
    if (mounted < 0)
        return -1;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(disk_mount, "", AT_FDCWD, READER_DISK, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        mount("overlay", lower, "overlay", MS_RDONLY, options) < 0 || chdir(lower) < 0)
        return error_sys(err, errno, "mount the changes");

    int fd = open(upper, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_sys(err, errno, "open the changes") : fd;
}

int mounts_begin_reading(const char *key, struct error *err)
{
    AUTO(closep) int mount = filesystems_open_disk(err);

    if (mount < 0)
        return -1;
    reader_disk = open_disk(mount);
    reader_lock = open(READER_LOCK, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (reader_disk < 0 || reader_lock < 0 || flock(reader_lock, LOCK_EX) < 0 ||
        (state_of(reader_lock) != FOR_GOOD && ftruncate(reader_lock, BEING_READ) < 0) ||
        (ioctl(reader_disk, FREEZE_FILESYSTEM, 0) < 0 && errno != EBUSY))
        return error_sys(err, errno, "stop the writes to the disk");
    return enter_own_overlay(mount, key, err);
}

int mounts_end_reading(bool for_good, struct error *err)
{
    bool was_frozen = ioctl(reader_disk, FREEZE_FILESYSTEM, 0) < 0 && errno == EBUSY;

    if (was_frozen && (for_good || state_of(reader_lock) == FOR_GOOD))
        return ftruncate(reader_lock, FOR_GOOD) < 0 ? error_sys(err, errno, "keep it frozen") : 0;

    /* So that the next write to a file changes its ctime. */
    usleep(2 * CLOCK_TICK_US);
    thaw(reader_disk, reader_lock);
    return was_frozen ? 0
                      : error_set(err, ERROR_UNAVAILABLE,
                                  "the files changed as they were read; try again");
}

void mounts_release_disk(bool always)
{
    AUTO(closep) int lock = has_writable ? open(READER_LOCK, O_WRONLY | O_CLOEXEC) : -1;

    if (lock < 0 || state_of(lock) <= THAWED ||
        (!always && (flock(lock, LOCK_EX | LOCK_NB) < 0 || state_of(lock) != BEING_READ)))
        return;

    AUTO(closep) int frozen = open_disk(disk);
    thaw(frozen, lock);
}
