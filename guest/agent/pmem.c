#include "guest/agent/pmem.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/modules.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/mount.h>

#define VIRTIO_PMEM "0x001b\n"

/* Those of Firecracker. */
static int count_virtio_devices(void)
{
    AUTO(globfree) glob_t devices = { 0 };
    char kind[16];
    int count = 0;

    glob("/sys/bus/virtio/devices/*/device", 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc; i++)
        count += io_read_text(AT_FDCWD, devices.gl_pathv[i], kind, sizeof(kind)) > 0 &&
                 strcmp(kind, VIRTIO_PMEM) == 0;
    return count;
}

/* Those of QEMU. */
static int count_declared_ranges(void)
{
    char arguments[4096];
    int count = 0;

    io_read_text(AT_FDCWD, "/proc/cmdline", arguments, sizeof(arguments));
    for (const char *at = arguments; (at = strstr(at, " memmap=")); at++)
        count++;
    return count;
}

int pmem_last(void)
{
    return count_virtio_devices() + count_declared_ranges() - 1;
}

int pmem_prepare(struct error *err)
{
    bool virtio = count_virtio_devices() > 0;
    const char *const drivers[] = { "erofs", "nd_pmem", virtio ? "virtio_pmem" : "nd_e820" };
    const char *bound =
        virtio ? "/sys/bus/virtio/drivers/virtio_pmem" : "/sys/bus/platform/drivers/e820_pmem";
    char text[4096];

    if (pmem_last() < 0)
        return 0;
    modules_mount();
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        modules_load_by_name(drivers[i]);
    umount(MODULES_DIR);

    io_read_text(AT_FDCWD, "/proc/filesystems", text, sizeof(text));
    if (!strstr(text, "\terofs\n") || access("/sys/bus/nd/drivers/nd_pmem", F_OK) < 0 ||
        access(bound, F_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "imported images and volumes need a kernel with CONFIG_EROFS_FS, "
                         "CONFIG_BLK_DEV_PMEM, CONFIG_FS_DAX and CONFIG_%s",
                         virtio ? "VIRTIO_PMEM" : "X86_PMEM_LEGACY");
    return 0;
}
