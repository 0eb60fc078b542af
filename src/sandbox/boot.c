#include "sandbox/boot.h"

#include "image/disk.h"
#include "sandbox/command.h"
#include "sandbox/saved.h"
#include "sandbox/vm.h"
#include "store/disks.h"

enum { WARM_UP_TIMEOUT_MS = 20 * 1000 };

int boot_open_image(struct store *store, const struct profile *profile, struct error *err)
{
    int fd = disks_open(store, DISK_IMAGE, profile->image_digest, false, err);

    return fd < 0 ? error_wrap(err, "the image '%s' (ramet setup mends 'base')", profile->image)
                  : fd;
}

/* An image need have none of these programs. */
static void try_running(struct link *link, const struct profile *profile, const char *user,
                        const char *const *argv)
{
    const char *path = json_get_text(profile->env, "PATH");
    g_autofree char *setting = path ? g_strconcat("PATH=", path, NULL) : NULL;
    const struct command_spec spec = { .argv = argv,
                                       .environment = (const char *[]){ setting, NULL },
                                       .user = user,
                                       .cwd = profile->cwd,
                                       .timeout_ms = WARM_UP_TIMEOUT_MS };
    AUTO(command_clear) struct command command = { 0 };
    struct error ignored;

    if (command_start(link, &spec, &command, &ignored) == 0)
        command_collect(&command, wait_for_ms(2L * WARM_UP_TIMEOUT_MS), NULL, NULL, &ignored);
}

void boot_warm_up(struct link *link, const struct profile *profile)
{
    try_running(link, profile, profile->user, (const char *[]){ "/bin/sh", "-c", ":", NULL });
    try_running(link, profile, profile->user, (const char *[]){ "true", NULL });
}

/* No profile is read: that is the image's own code, which must not run before a reseal. */
void boot_warm_up_shell(struct link *link, const struct profile *profile)
{
    try_running(
        link, profile, profile->user,
        (const char *[]){ "/bin/bash", "--noprofile", "--norc", "-c", "[ $(id -u) ]", NULL });
}

/* The agent reads the interpreter's symbols at its first start, which every sandbox is spared. */
static void warm_up_python(struct link *link, const struct profile *profile)
{
    try_running(link, profile, NULL, (const char *[]){ "python3", "-I", "-S", "-c", "", NULL });
}

struct capture *boot_cold(struct store *store, const struct profile *profile, const json_t *stage,
                          struct error *err)
{
    const struct home *home = store->home;

    if (store_need(store, STORED_KERNEL, profile->kernel_digest, err) < 0)
        return NULL;

    AUTO(closep) int kernel = dir_open(home->kernels, profile->kernel_digest, err);
    AUTO(closep) int image = kernel < 0 ? -1 : boot_open_image(store, profile, err);
    AUTO(scratch_discard) struct scratch disk = SCRATCH_NONE;
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    struct greeting greeting;

    if (image < 0 || scratch_create(&disk, home->scratch, err) < 0 ||
        scratch_create(&folder, home->scratch, err) < 0 ||
        (stage ? saved_link_disk(stage, disk.fd, err)
               : disk_format(disk.fd, VMM_BASE_DISK, profile->disk_bytes, err)) < 0)
        return NULL;

    const struct vm_site site = { .dir = folder.fd, .image = image, .alarm = -1 };
    if (vm_boot(&vm, &profile->machine, &site, kernel, disk.fd, "quiet", err) < 0)
        return NULL;
    if (link_hello(vm.link, LINK_RESTORED, wait_for_ms(VMM_BOOT_TIMEOUT_MS), &greeting, err) < 0) {
        vm_explain(&vm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    link_open_gate(vm.link);
    warm_up_python(vm.link, profile);
    boot_warm_up_shell(vm.link, profile);
    boot_warm_up(vm.link, profile);
    return vm_freeze(&vm, false, NULL, err) < 0 ? NULL : vm_capture(&vm, NULL, home->scratch, err);
}
