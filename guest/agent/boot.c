#include "guest/agent/boot.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/identity.h"
#include "guest/agent/network.h"
#include "guest/agent/runtimes.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    DEVICE_WAIT_MS = 30000,
    PLAIN = MS_NOSUID | MS_NODEV | MS_NOEXEC,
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

int boot_load_drivers(struct error *err)
{
    static const struct mount_entry early[] = {
        { "proc", "/proc", "proc", PLAIN, NULL },
        { "sysfs", "/sys", "sysfs", PLAIN, NULL },
        { "devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=0755" },
    };
    AUTO(globfree) glob_t modules = { 0 };

    if (mount_all(early, COUNT_OF(early), err) < 0)
        return -1;

    /* The modules are named so that each sorts after those that it depends on. */
    glob("/modules/*.ko", 0, NULL, &modules);
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        AUTO(closep) int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        /* A failure is not fatal. If the driver matters, a later step reports its absence. */
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
            fprintf(stderr, "ramet: load %s: %s\n", modules.gl_pathv[i], strerror(errno));
        unlink(modules.gl_pathv[i]);
    }
    return 0;
}

bool boot_uses_vsock(void)
{
    return getenv(AGENT_VSOCK_VARIABLE);
}

void boot_report_admission(void)
{
    static const struct {
        const char *option;
        const char *path;
        const char *text; /* what the file must contain, or NULL if it need only exist */
        enum { ALWAYS, FOR_PORT, FOR_VSOCK } when;
    } needs[] = {
        { "CONFIG_VIRTIO_PCI", "/sys/bus/pci/drivers/virtio-pci", NULL, FOR_PORT },
        { "CONFIG_VIRTIO_BLK", "/sys/bus/virtio/drivers/virtio_blk", NULL, ALWAYS },
        { "CONFIG_VIRTIO_CONSOLE", "/sys/bus/virtio/drivers/virtio_console", NULL, FOR_PORT },
        { "CONFIG_EXT4_FS", "/proc/filesystems", "\text4\n", ALWAYS },
        { "CONFIG_SQUASHFS", "/proc/filesystems", "\tsquashfs\n", ALWAYS },
        { "CONFIG_OVERLAY_FS", "/proc/filesystems", "\toverlay\n", ALWAYS },
        { "CONFIG_CGROUPS", "/proc/filesystems", "\tcgroup2\n", ALWAYS },
        { "CONFIG_VIRTIO_MMIO", "/sys/bus/platform/drivers/virtio-mmio", NULL, FOR_VSOCK },
        { "CONFIG_VIRTIO_VSOCKETS", "/sys/bus/virtio/drivers/vmw_vsock_virtio_transport", NULL,
          FOR_VSOCK },
    };
    char text[8192];

    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        if (needs[i].when == (boot_uses_vsock() ? FOR_PORT : FOR_VSOCK))
            continue;
        io_read_text(AT_FDCWD, needs[i].path, text, sizeof(text));
        if (needs[i].text ? !strstr(text, needs[i].text) : access(needs[i].path, F_OK) < 0)
            printf(ADMISSION_MISSING "%s\n", needs[i].option);
    }
    /*
     * The kernel reacts to a new VM generation id only once its generator is ready, so wait for
     * that.
     */
    io_random(text, 1);
    puts(ADMISSION_READY);
    fflush(stdout);
}

int boot_await_file(const char *pattern, const char *content, char *path, size_t size,
                    struct error *err)
{
    for (int64_t end = clock_monotonic_ms() + DEVICE_WAIT_MS; clock_monotonic_ms() < end;) {
        AUTO(globfree) glob_t found = { 0 };
        char text[64];

        glob(pattern, 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            snprintf(path, size, "%s", found.gl_pathv[i]);
            if (!content ||
                (io_read_text(AT_FDCWD, path, text, sizeof(text)) > 0 && !strcmp(text, content)))
                return 0;
        }
        usleep(2000);
    }
    return error_set(err, ERROR_TIMEOUT, "the device %s did not appear", pattern);
}

static int switch_root(struct error *err)
{
    /* With noinit_itable, ext4 does not zero its inode tables, which would grow the sparse disk. */
    static const struct mount_entry disks[] = {
        { "/dev/vda", "/image", "squashfs", MS_RDONLY, NULL },
        { "/dev/vdb", "/disk", "ext4", MS_NOATIME, "noinit_itable" },
    };
    static const struct mount_entry root[] = {
        { "overlay", "/new", "overlay", MS_NOATIME,
          "lowerdir=/image,upperdir=/disk/root,workdir=/disk/work,redirect_dir=on" },
        { "/proc", "/new/proc", NULL, MS_MOVE, NULL },
        { "/sys", "/new/sys", NULL, MS_MOVE, NULL },
        { "/dev", "/new/dev", NULL, MS_MOVE, NULL },
    };
    char path[PATH_MAX];

    if (boot_await_file("/dev/vdb", NULL, path, sizeof(path), err) < 0 ||
        mount_all(disks, COUNT_OF(disks), err) < 0)
        return -1;
    mkdir("/disk/root", 0755);
    mkdir("/disk/work", 0755);
    if (mount_all(root, COUNT_OF(root), err) < 0)
        return -1;
    if (chdir("/new") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_sys(err, errno, "switch to the image");
    return 0;
}

int boot_enter_root(struct error *err)
{
    static const struct mount_entry late[] = {
        { "devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
        { "shm", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777" },
        { "run", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755" },
        { "cgroup2", CGROUP_ROOT, "cgroup2", PLAIN, NULL },
    };
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "/proc/self/fd/0", "/dev/stdin" },
        { "/proc/self/fd/1", "/dev/stdout" },
        { "/proc/self/fd/2", "/dev/stderr" },
    };
    static const char *const shared_folders[] = { "/tmp", "/run/lock" };
    const struct rlimit files = { .rlim_cur = 65536, .rlim_max = 1048576 };
    AUTO(closep) int hooks = open_tree(AT_FDCWD, "/runtime", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

    if (hooks < 0)
        return error_sys(err, errno, "keep the initramfs's /runtime");
    umask(022);
    if (switch_root(err) < 0 || mount_all(late, COUNT_OF(late), err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i][0], links[i][1]) < 0)
            return error_sys(err, errno, "create %s", links[i][1]);
    for (size_t i = 0; i < COUNT_OF(shared_folders); i++)
        if (mkdir(shared_folders[i], 0755) == 0)
            chmod(shared_folders[i], 01777);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0)
        return error_sys(err, errno, "raise the limit on open files");

    int networked = network_prepare(err);
    if (networked < 0 || cgroup_prepare(err) < 0 || identity_prepare(networked, err) < 0)
        return -1;
    return runtimes_prepare(hooks, err);
}
