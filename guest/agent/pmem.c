#include "guest/agent/pmem.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/boot.h"
#include "guest/agent/filesystems.h"
#include "guest/agent/modules.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>

#define VIRTIO_PMEM "0x001b\n"
#define EROFS_MAGIC UINT32_C(0xe0f5e1e2)

enum { SUPERBLOCK_OFFSET = 1024 };

bool pmem_has_image(void)
{
    AUTO(closep) int fd = open(IMAGE_DEVICE, O_RDONLY | O_CLOEXEC);
    char start[4] = "";
    uint32_t magic = 0;

    io_pread_all(fd, start, sizeof(start), 0);
    io_pread_all(fd, &magic, sizeof(magic), SUPERBLOCK_OFFSET);
    return memcmp(start, "hsqs", sizeof(start)) != 0 && magic == EROFS_MAGIC;
}

int pmem_last(void)
{
    AUTO(globfree) glob_t devices = { 0 };
    char kind[16];
    int last = -1;

    glob("/sys/bus/virtio/devices/*/device", 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc; i++)
        last += io_read_text(AT_FDCWD, devices.gl_pathv[i], kind, sizeof(kind)) > 0 &&
                strcmp(kind, VIRTIO_PMEM) == 0;
    return last;
}

int pmem_prepare(struct error *err)
{
    static const char *const drivers[] = { "erofs", "nd_pmem", "virtio_pmem" };
    int last = pmem_last();
    char text[4096];
    char path[PATH_MAX];

    if (last < 0)
        return 0;
    modules_mount();
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        modules_load_by_name(drivers[i]);
    umount(MODULES_DIR);

    io_read_text(AT_FDCWD, "/proc/filesystems", text, sizeof(text));
    if (!strstr(text, "\terofs\n") || access("/sys/bus/nd/drivers/nd_pmem", F_OK) < 0 ||
        access("/sys/bus/virtio/drivers/virtio_pmem", F_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "imported images and volumes need a kernel with CONFIG_EROFS_FS, "
                         "CONFIG_VIRTIO_PMEM, CONFIG_BLK_DEV_PMEM and CONFIG_FS_DAX");
    for (int i = 0; i <= last; i++) {
        snprintf(text, sizeof(text), "/dev/pmem%d", i);
        if (boot_await_file(text, NULL, path, sizeof(path), err) < 0)
            return -1;
    }
    return 0;
}
