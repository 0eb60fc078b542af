#include "guest/agent/boot.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/filesystems.h"
#include "guest/agent/identity.h"
#include "guest/agent/mapped_files.h"
#include "guest/agent/modules.h"
#include "guest/agent/mounts.h"
#include "guest/agent/network.h"
#include "guest/agent/pmem.h"
#include "guest/agent/runtimes.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { DEVICE_WAIT_MS = 30000 };

int boot_load_drivers(struct error *err)
{
    AUTO(globfree) glob_t modules = { 0 };

    if (filesystems_mount_early(err) < 0)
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

/* Its driver works in the background, and makes the device's file before that can be opened. */
static int await_pmem(int number, struct error *err)
{
    char path[32];

    snprintf(path, sizeof(path), "/dev/pmem%d", number);
    for (int64_t end = clock_monotonic_ms() + DEVICE_WAIT_MS; clock_monotonic_ms() < end;) {
        AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

        if (fd >= 0)
            return 0;
        usleep(2000);
    }
    return error_set(err, ERROR_TIMEOUT, "the device %s did not appear", path);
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

/*
 * These timers would wake an idle guest, and so its VMM. The kernel still compacts memory when an
 * allocation needs it. A kernel need not have either setting.
 */
static void stop_periodic_work(void)
{
    io_write_text(AT_FDCWD, "/proc/sys/vm/compaction_proactiveness", "0");
    io_write_text(AT_FDCWD, "/proc/sys/kernel/watchdog", "0");
}

int boot_enter_root(struct error *err)
{
    const struct rlimit files = { .rlim_cur = 65536, .rlim_max = 1048576 };
    AUTO(closep) int runtime = runtimes_detach(err);
    char path[PATH_MAX];

    umask(022);
    if (runtime < 0 || boot_await_file(DISK_DEVICE, NULL, path, sizeof(path), err) < 0 ||
        pmem_prepare(err) < 0)
        return -1;
    for (int number = pmem_last(); number >= 0; number--)
        if (await_pmem(number, err) < 0)
            return -1;

    AUTO(closep) int disk = filesystems_switch_root(err);
    if (disk < 0)
        return -1;
    if (setrlimit(RLIMIT_NOFILE, &files) < 0)
        return error_sys(err, errno, "raise the limit on open files");

    int networked = network_prepare(err);
    long limit_kib = networked < 0 ? -1 : cgroup_prepare(err);
    if (limit_kib < 0 || filesystems_mount_late(limit_kib, err) < 0 ||
        identity_prepare(networked, err) < 0 || runtimes_prepare(runtime, err) < 0)
        return -1;
    modules_prepare(disk);
    mapped_files_prepare(disk);
    mounts_prepare(take_fd(&disk));
    stop_periodic_work();
    return 0;
}
