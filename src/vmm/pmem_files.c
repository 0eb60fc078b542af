#include "vmm/pmem_files.h"

#include "base/file.h"
#include "vmm/mapping.h"

#include <sys/stat.h>

int pmem_create(struct vmm *vmm, const uint64_t *bytes, int *fds, struct error *err)
{
    static const char *const names[PMEM_COUNT] = { "image.pmem", "mounts.pmem" };

    for (int i = 0; i < PMEM_COUNT; i++)
        fds[i] = -1;
    for (int i = 0; i < PMEM_COUNT; i++) {
        if (bytes[i] == 0)
            continue;
        if ((vmm->pmem.files[i] = file_create(vmm->dir, names[i], err)) < 0)
            return -1;
        if (ftruncate(vmm->pmem.files[i], (off_t)bytes[i]) < 0)
            return error_sys(err, errno, "create %s", names[i]);
        if (file_protect(vmm->pmem.files[i], err) < 0 ||
            (fds[i] = file_open(vmm->dir, names[i], err)) < 0)
            return -1;
    }
    return 0;
}

static int copy_ranges(int file, const GArray *ranges, struct error *err)
{
    for (guint i = 0; i < ranges->len; i++) {
        const struct pmem_range *range = &g_array_index(ranges, struct pmem_range, i);

        if (file_copy_range(range->fd, range->offset, range->size, file, range->position, err) < 0)
            return error_wrap(err, "copy an image for a VMM without a mapper");
    }
    return 0;
}

static int fill_device(struct vmm *vmm, const GArray *maps, int device, const GArray *ranges,
                       struct error *err)
{
    AUTO(closep) int file = take_fd(&vmm->pmem.files[device]);
    struct stat status;

    if (!mapping_has_mapper(maps))
        return copy_ranges(file, ranges, err);
    if (fstat(file, &status) < 0)
        return error_sys(err, errno, "identify a device's file");
    for (guint i = 0; i < maps->len; i++) {
        const struct process_map *map = process_maps_at(maps, i);

        /* On Btrfs and overlayfs, the two name different devices. */
        if (map->inode == status.st_ino && map->offset == 0 && !map->copy_on_write &&
            map->end - map->start == (uint64_t)status.st_size)
            return mapping_put_files(vmm, map->start, ranges, err);
    }
    return error_set(err, ERROR_INTERNAL, "the VMM has not mapped a device's file");
}

int pmem_fill(struct vmm *vmm, struct error *err)
{
    AUTO(pmem_unrefp) struct pmem *contents = TAKE(vmm->pmem.contents);
    g_autoptr(GArray) maps = NULL;

    for (int i = 0; contents && i < PMEM_COUNT; i++) {
        if (vmm->pmem.files[i] < 0 || contents->ranges[i]->len == 0)
            continue;
        if ((!maps && !(maps = process_maps_read(vmm->process.pid, err))) ||
            fill_device(vmm, maps, i, contents->ranges[i], err) < 0)
            return -1;
    }
    return 0;
}
