#include "vm/site.h"

#include "store/disks.h"
#include "store/layered.h"
#include "vm/mounts.h"
#include "vmm/pmem_files.h"

#include <fcntl.h>

void site_close_images(struct vm_site *site)
{
    closep(&site->image);
    closep(&site->modules);
    g_clear_pointer(&site->pmem, pmem_unref);
}

static void free_files(void *files)
{
    image_files_unref(files);
}

/* Puts a layered image at `position` of a device, where it must have been given `room`. */
static int add_ranges(struct pmem *pmem, int device, uint64_t position, uint64_t room,
                      struct image_files *files, struct error *err)
{
    struct pmem_range range = { position, files->head_bytes, 0, files->head };

    if (pmem_round(files->device_bytes) != room)
        return error_set(err, ERROR_DAMAGED, "it has another size than the stored profile says");
    if (room == 0)
        return 0;
    g_ptr_array_add(pmem->owners, image_files_ref(files));
    g_array_append_val(pmem->ranges[device], range);
    for (guint i = 0; i < files->table.extents->len; i++) {
        const struct layered_extent *extent =
            &g_array_index(files->table.extents, struct layered_extent, i);

        range = (struct pmem_range){ range.position + range.size, extent->size, extent->offset,
                                     files->layers[extent->layer] };
        g_array_append_val(pmem->ranges[device], range);
    }
    return 0;
}

/* The first disk of a VM with a layered image is the head, by which the guest knows the kind. */
static int open_image(struct store *store, const struct spec *spec, struct vm_site *site,
                      struct error *err)
{
    AUTO(image_files_unrefp)
    struct image_files *files = image_files_open(store, spec->image_digest, false, err);

    if (!files ||
        add_ranges(site->pmem, PMEM_IMAGE, 0, spec->machine.pmem_bytes[PMEM_IMAGE], files, err) < 0)
        return -1;
    site->image = fcntl(files->head, F_DUPFD_CLOEXEC, 0);
    return site->image < 0 ? error_sys(err, errno, "copy a descriptor") : 0;
}

int site_open_images(struct store *store, const struct spec *spec, struct vm_site *site,
                     struct error *err)
{
    site->image = site->modules = -1;
    site->pmem = pmem_new(free_files);
    if (open_image(store, spec, site, err) < 0)
        return error_wrap(err, "the image '%s' (%s)", spec->image,
                          strcmp(spec->image, "base") == 0 ? "ramet setup mends it"
                                                           : "importing it again mends it");
    if (spec->modules_digest &&
        (site->modules = disks_open(store, DISK_IMAGE, spec->modules_digest, false, err)) < 0)
        return error_wrap(err, "the modules of kernel %s (ramet setup mends them)", spec->kernel);
    return 0;
}

static int add_mounts(struct store *store, const struct spec *spec, struct pmem *pmem,
                      struct error *err)
{
    uint64_t position = 0;
    const json_t *mount;
    size_t i;

    json_array_foreach (spec->mounts, i, mount) {
        const char *volume = json_get_text(mount, "volume");
        AUTO(image_files_unrefp)
        struct image_files *files =
            image_files_open(store, json_get_text(mount, "digest"), false, err);

        if (!files || add_ranges(pmem, PMEM_MOUNTS, position, mounts_room(mount), files, err) < 0)
            return error_wrap(err, "the %s '%s'", volume ? "volume" : "copy of the folder",
                              volume ? volume : json_get_text(mount, "folder"));
        position += mounts_room(mount);
    }
    return 0;
}

int site_open_all(struct store *store, const struct spec *spec, struct vm_site *site,
                  struct error *err)
{
    return site_open_images(store, spec, site, err) < 0 ? -1
                                                        : add_mounts(store, spec, site->pmem, err);
}

void site_try_mounts(struct store *store, const struct spec *spec, struct vm_site *site)
{
    struct error ignored;

    if (add_mounts(store, spec, site->pmem, &ignored) < 0)
        g_array_set_size(site->pmem->ranges[PMEM_MOUNTS], 0);
}

bool site_mounts_have_history(struct store *store, const struct spec *spec)
{
    struct error ignored;
    const json_t *mount;
    size_t i;

    json_array_foreach (spec->mounts, i, mount) {
        AUTO(image_files_unrefp)
        struct image_files *files =
            image_files_open(store, json_get_text(mount, "digest"), false, &ignored);

        if (!files || layered_table_count(&files->table) > 1)
            return true;
    }
    return false;
}

int site_fill_mounts(struct store *store, const struct spec *spec, struct vm *vm, struct error *err)
{
    AUTO(pmem_unrefp) struct pmem *pmem = pmem_new(free_files);

    if (add_mounts(store, spec, pmem, err) < 0)
        return -1;
    pmem_set(&vm->vmm->pmem, pmem);
    return pmem_fill(vm->vmm, err);
}
