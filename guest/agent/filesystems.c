#include "guest/agent/filesystems.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/counters.h"
#include "guest/agent/engine_storage.h"
#include "guest/agent/pmem.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define EROFS_MAGIC UINT32_C(0xe0f5e1e2)

enum { SUPERBLOCK_OFFSET = 1024 };

/* A layered image lies on PMEM_IMAGE_DEVICE. */
static bool image_is_layered(void)
{
    AUTO(closep) int fd = open(IMAGE_DEVICE, O_RDONLY | O_CLOEXEC);
    char start[4] = "";
    uint32_t magic = 0;

    io_pread_all(fd, start, sizeof(start), 0);
    io_pread_all(fd, &magic, sizeof(magic), SUPERBLOCK_OFFSET);
    return memcmp(start, "hsqs", sizeof(start)) != 0 && magic == EROFS_MAGIC;
}

bool filesystems_disk_has_discard(void)
{
    return counters_number(AT_FDCWD, "/sys/block/" DISK_NAME "/queue/discard_max_hw_bytes") > 0;
}

#define NEW_ROOT "/new"

enum {
    PLAIN = MS_NOSUID | MS_NODEV | MS_NOEXEC,
    OPEN_FOLDERS = 32,
    RUN_SHARE = 10,
    COMMANDS_KIB = 32 * 1024, /* what full filesystems leave for commands */
    KIB_PER_INODE = 8,        /* an inode takes about 1 KiB, which the size does not count */
};

struct mount_entry {
    const char *source;
    const char *target;
    const char *type;
    unsigned long flags;
    const char *options;
};

static int mount_all(const struct mount_entry *entries, size_t count, struct error *err)
{
    for (const struct mount_entry *entry = entries; entry < entries + count; entry++) {
        if (mkdir(entry->target, 0755) < 0 && errno != EEXIST)
            return error_sys(err, errno, "create %s", entry->target);
        if (mount(entry->source, entry->target, entry->type, entry->flags, entry->options) < 0)
            return error_sys(err, errno, "mount %s on %s", entry->source, entry->target);
    }
    return 0;
}

int filesystems_mount_early(struct error *err)
{
    static const struct mount_entry early[] = {
        { "proc", "/proc", "proc", PLAIN, NULL },
        { "sysfs", "/sys", "sysfs", PLAIN, NULL },
        { "devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=0755,size=1m" },
    };

    return mount_all(early, COUNT_OF(early), err);
}

int filesystems_switch_root(struct error *err)
{
    /* With noinit_itable, ext4 does not zero its inode tables, which would grow the sparse disk. */
    const struct mount_entry disks[] = {
        image_is_layered()
            ? (struct mount_entry){ PMEM_IMAGE_DEVICE, "/image", "erofs", MS_RDONLY, "dax=always" }
            : (struct mount_entry){ IMAGE_DEVICE, "/image", "squashfs", MS_RDONLY, NULL },
        { DISK_DEVICE, "/disk", "ext4", MS_NOATIME,
          filesystems_disk_has_discard() ? "noinit_itable,discard" : "noinit_itable" },
    };
    static const struct mount_entry root[] = {
        { "overlay", NEW_ROOT, "overlay", MS_NOATIME,
          "lowerdir=/image,upperdir=/disk/" FILESYSTEMS_UPPER
          ",workdir=/disk/work,redirect_dir=on" },
        { "/proc", NEW_ROOT "/proc", NULL, MS_MOVE, NULL },
        { "/sys", NEW_ROOT "/sys", NULL, MS_MOVE, NULL },
        { "/dev", NEW_ROOT "/dev", NULL, MS_MOVE, NULL },
    };

    if (mount_all(disks, COUNT_OF(disks), err) < 0)
        return -1;
    mkdir("/disk/" FILESYSTEMS_UPPER, 0755);
    mkdir("/disk/work", 0755);
    if (mount_all(root, COUNT_OF(root), err) < 0)
        return -1;

    AUTO(closep) int disk = open("/disk", O_PATH | O_CLOEXEC);
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_sys(err, errno, "switch to the image");
    engine_storage_mount(disk);
    return take_fd(&disk);
}

/* The kernel shares a mounted device's superblock only if `read_only` is as it was. */
static int mount_again(const char *type, const char *device, bool read_only, struct error *err)
{
    AUTO(closep) int context = fsopen(type, FSOPEN_CLOEXEC);
    bool found = context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) == 0 &&
                 (!read_only || fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0) &&
                 fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    int top = found ? fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY) : -1;

    return top < 0 ? error_sys(err, errno, "mount %s", device) : top;
}

int filesystems_open_disk(struct error *err)
{
    return mount_again("ext4", DISK_DEVICE, false, err);
}

int filesystems_open_image(struct error *err)
{
    return image_is_layered() ? mount_again("erofs", PMEM_IMAGE_DEVICE, true, err)
                              : mount_again("squashfs", IMAGE_DEVICE, true, err);
}

static int copy_file(const char *path, const char *target)
{
    AUTO(closep) int from = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(closep) int to = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t count;

    while ((count = sendfile(to, from, NULL, INT_MAX)) > 0)
        continue;
    return (int)count;
}

static int copy_link(const char *path, const char *target)
{
    char link[PATH_MAX] = "";

    return readlink(path, link, sizeof(link) - 1) < 0 ? -1 : symlink(link, target);
}

/* `path` is relative to the /run that the tmpfs has covered. */
static int copy_to_run(const char *path, const struct stat *status, int type, struct FTW *place)
{
    char target[PATH_MAX];

    if (strcmp(path, "./ramet") == 0)
        return FTW_SKIP_SUBTREE;
    if (place->level == 0 || !(type == FTW_D || type == FTW_SL || S_ISREG(status->st_mode)))
        return FTW_CONTINUE;
    snprintf(target, sizeof(target), "/run%s", path + 1);
    if ((type == FTW_D    ? mkdir(target, 0700)
         : type == FTW_SL ? copy_link(path, target)
                          : copy_file(path, target)) < 0 ||
        lchown(target, status->st_uid, status->st_gid) < 0 ||
        (type != FTW_SL && chmod(target, status->st_mode & ALLPERMS) < 0)) {
        fprintf(stderr, "ramet: copy the image's %s: %s\n", target, strerror(errno));
        unlink(target);
    }
    return FTW_CONTINUE;
}

static int mount_tmpfs(const char *target, const char *mode, long kib, struct error *err)
{
    char options[96];
    const struct mount_entry entry = { "tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, options };

    snprintf(options, sizeof(options), "mode=%s,size=%ldk,nr_inodes=%ld", mode, kib,
             kib / KIB_PER_INODE);
    return mount_all(&entry, 1, err);
}

/* /run starts as a copy of the image's. /run/ramet is apart, so that a full /run stops no reseal.
 */
static int mount_run(long kib, struct error *err)
{
    static const struct mount_entry own = { "tmpfs", "/run/ramet", "tmpfs", MS_NOSUID | MS_NODEV,
                                            "mode=0755,size=16m" };
    bool in_image = chdir("/run") == 0;

    if (mount_tmpfs("/run", "0755", kib, err) < 0)
        return -1;
    if (in_image)
        nftw(".", copy_to_run, OPEN_FOLDERS, FTW_PHYS | FTW_ACTIONRETVAL);
    return chdir("/") < 0 ? error_sys(err, errno, "leave /run") : mount_all(&own, 1, err);
}

int filesystems_mount_late(long limit_kib, struct error *err)
{
    static const struct mount_entry terminals = { "devpts", "/dev/pts", "devpts",
                                                  MS_NOSUID | MS_NOEXEC,
                                                  "gid=5,mode=620,ptmxmode=666" };
    static const char *const shared_folders[] = { "/tmp", "/run/lock" };
    struct sysinfo machine = { 0 };

    sysinfo(&machine);

    long total_kib = (long)(machine.totalram * machine.mem_unit / 1024);
    long spare_kib =
        (limit_kib - MIN(COMMANDS_KIB, limit_kib / 2)) * KIB_PER_INODE / (KIB_PER_INODE + 1);
    long run_kib = MIN(total_kib / RUN_SHARE, spare_kib / 4);
    if (mount_all(&terminals, 1, err) < 0 ||
        mount_tmpfs("/dev/shm", "1777", MIN(total_kib / 2, spare_kib - run_kib), err) < 0 ||
        mount_run(run_kib, err) < 0)
        return -1;
    /* A kernel need not have message queues. */
    mkdir("/dev/mqueue", 0755);
    mount("mqueue", "/dev/mqueue", "mqueue", PLAIN, NULL);
    for (size_t i = 0; i < COUNT_OF(shared_folders); i++)
        if (mkdir(shared_folders[i], 0755) == 0)
            chmod(shared_folders[i], 01777);
    /* systemd does this on a machine, and container engines count on it. */
    return mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) < 0 ? error_sys(err, errno, "share /")
                                                                : 0;
}
