#include "vmm/firecracker/disk.h"

#include "base/file.h"
#include "vmm/layers.h"
#include "vmm/qcow2.h"
#include "vmm/vmm.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

static int copy_raw(int source, int copy, struct error *err)
{
    off_t at = 0;
    off_t end = lseek(source, 0, SEEK_END);
    int found;

    if (ioctl(copy, FICLONE, source) == 0)
        return 0;
    if (end < 0 || ftruncate(copy, end) < 0)
        return error_sys(err, errno, "copy the disk");
    while ((found = file_next_extent(source, &at, &end, err)) > 0) {
        for (lseek(copy, at, SEEK_SET); at < end;) {
            ssize_t count = sendfile(copy, source, &at, (size_t)(end - at));

            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "copy the disk");
        }
    }
    return found;
}

int disk_flatten(int from, int to, struct error *err)
{
    struct layers layers;
    AUTO(closep)
    int disk = layers_scan(&layers, from, err) < 0 ? -1 : file_create(to, VMM_BASE_DISK, err);

    for (int i = 0; disk >= 0 && i < layers.count; i++) {
        AUTO(closep) int layer = layers_open(&layers, i, false, err);

        if (layer < 0 || (i == 0 ? copy_raw : qcow2_apply)(layer, disk, err) < 0)
            return -1;
    }
    return take_fd(&disk);
}

const char *disk_method(int dir)
{
    AUTO(closep) int source = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    AUTO(closep) int copy = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (ioctl(copy, FICLONE, source) == 0)
        return "each sandbox's disk is a reflink";
    return "each sandbox's disk is a sparse copy, which takes time and space as it fills; "
           "with RAMET_HOME on XFS or Btrfs it would be a reflink";
}
