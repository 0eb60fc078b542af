#include "sandbox/boot.h"

#include "image/disk.h"
#include "sandbox/command.h"
#include "sandbox/vm.h"

enum { BOOT_TIMEOUT_MS = 180 * 1000, WARM_UP_TIMEOUT_MS = 20 * 1000 };

int boot_open_image(const struct home *home, const struct profile *profile, struct error *err)
{
    int fd = file_open(home->images, profile->image_digest, err);

    return fd < 0 ? error_wrap(err, "image %s (ramet setup restores 'base')", profile->from) : fd;
}

/* Brings the loader, libc and the account files into the page cache that every sandbox shares. */
static void warm_up(struct link *link, const struct profile *profile)
{
    const char *const argv[] = { "/bin/sh", "-c", "true", NULL };
    const struct command_spec spec = {
        .argv = argv, .user = profile->user, .cwd = profile->cwd, .timeout_ms = WARM_UP_TIMEOUT_MS
    };
    AUTO(command_clear) struct command command = { 0 };
    struct error ignored; /* an image need not have a shell */

    if (command_start(link, &spec, &command, &ignored) == 0)
        command_collect(&command, wait_for_ms(2L * WARM_UP_TIMEOUT_MS), NULL, NULL, &ignored);
}

struct capture *boot_cold(const struct home *home, const struct profile *profile, struct error *err)
{
    AUTO(closep) int kernel = dir_open(home->kernels, profile->kernel_digest, err);
    AUTO(closep) int image = kernel < 0 ? -1 : boot_open_image(home, profile, err);
    AUTO(scratch_discard) struct scratch disk = SCRATCH_NONE;
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    bool frozen;

    if (image < 0 || scratch_create(&disk, home->scratch, err) < 0 ||
        scratch_create(&folder, home->scratch, err) < 0 ||
        disk_format(disk.fd, VMM_BASE_DISK, profile->disk_bytes, err) < 0)
        return NULL;

    const struct vm_site site = { .dir = folder.fd, .image = image, .alarm = -1 };
    if (vm_boot(&vm, &profile->machine, &site, kernel, disk.fd, "quiet", err) < 0 ||
        link_hello(vm.link, LINK_RESTORED, wait_for_ms(BOOT_TIMEOUT_MS), &frozen, err) < 0) {
        vm_explain(&vm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    link_open_gate(vm.link);
    warm_up(vm.link, profile);
    return vm_freeze_and_capture(&vm, home->scratch, err);
}
