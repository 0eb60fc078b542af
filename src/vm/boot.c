#include "vm/boot.h"

#include "agent/command.h"
#include "image/disk.h"
#include "store/disks.h"
#include "vm/snapshot_io.h"
#include "vm/vm.h"

enum { WARM_UP_TIMEOUT_MS = 20 * 1000 };

int boot_open_image(struct store *store, const struct spec *spec, struct error *err)
{
    int fd = disks_open(store, DISK_IMAGE, spec->image_digest, false, err);

    return fd < 0 ? error_wrap(err, "the image '%s' (ramet setup mends 'base')", spec->image) : fd;
}

/* Failures are ignored, since an image need not have the program. */
static void try_running(struct agent_conn *agent, const struct spec *spec, const char *user,
                        const char *const *argv)
{
    const char *path = json_get_text(spec->env, "PATH");
    g_autofree char *setting = path ? g_strconcat("PATH=", path, NULL) : NULL;
    const struct command_spec command_spec = { .argv = argv,
                                               .environment = (const char *[]){ setting, NULL },
                                               .user = user,
                                               .cwd = spec->cwd,
                                               .timeout_ms = WARM_UP_TIMEOUT_MS };
    AUTO(command_clear) struct command command = { 0 };
    struct error ignored;

    if (command_start(agent, &command_spec, &command, &ignored) == 0)
        command_collect(&command, wait_for_ms(2L * WARM_UP_TIMEOUT_MS), NULL, NULL, &ignored);
}

void boot_warm_up(struct agent_conn *agent, const struct spec *spec)
{
    try_running(agent, spec, spec->user, (const char *[]){ "/bin/sh", "-c", ":", NULL });
    try_running(agent, spec, spec->user, (const char *[]){ "true", NULL });
}

/* Bash reads no startup file: those are the image's code, which must not run before a reseal. */
void boot_warm_up_shell(struct agent_conn *agent, const struct spec *spec)
{
    try_running(
        agent, spec, spec->user,
        (const char *[]){ "/bin/bash", "--noprofile", "--norc", "-c", "[ $(id -u) ]", NULL });
}

/* The agent reads Python's symbols when Python first starts. Doing so now spares every sandbox. */
static void warm_up_python(struct agent_conn *agent, const struct spec *spec)
{
    try_running(agent, spec, NULL, (const char *[]){ "python3", "-I", "-S", "-c", "", NULL });
}

struct capture *boot_cold(struct store *store, const struct spec *spec,
                          const struct manifest *stage, struct error *err)
{
    const struct home *home = store->home;

    if (store_need(store, STORED_KERNEL, spec->kernel_digest, err) < 0)
        return NULL;

    AUTO(closep) int kernel = dir_open(home->kernels, spec->kernel_digest, err);
    AUTO(closep) int image = kernel < 0 ? -1 : boot_open_image(store, spec, err);
    AUTO(scratch_discard) struct scratch disk = SCRATCH_NONE;
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    struct greeting greeting;

    if (image < 0 || scratch_create(&disk, home->scratch, err) < 0 ||
        scratch_create(&folder, home->scratch, err) < 0 ||
        (stage ? snapshot_io_link_disk(stage, disk.fd, err)
               : disk_format(disk.fd, VMM_BASE_DISK, spec->disk_bytes, err)) < 0)
        return NULL;

    const struct vm_site site = { .dir = folder.fd, .image = image, .alarm = -1 };
    if (vm_boot(&vm, &spec->machine, &site, kernel, disk.fd, "quiet", err) < 0)
        return NULL;
    if (agent_conn_hello(vm.agent, GUEST_RESTORED, wait_for_ms(VMM_BOOT_TIMEOUT_MS), &greeting,
                         err) < 0) {
        vm_explain(&vm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    agent_conn_open_gate(vm.agent);
    warm_up_python(vm.agent, spec);
    boot_warm_up_shell(vm.agent, spec);
    boot_warm_up(vm.agent, spec);
    return vm_freeze(&vm, false, NULL, err) < 0 ? NULL : vm_capture(&vm, NULL, home->scratch, err);
}

int boot_restore(struct store *store, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, int alarm, struct error *err)
{
    AUTO(closep) int image = boot_open_image(store, spec, err);
    AUTO(closep) int dir = image < 0 ? -1 : dir_ensure(store->home->sandboxes, folder, err);
    const struct vm_site site = { .dir = dir, .image = image, .alarm = alarm, .outlive = true };

    return dir < 0 ? -1 : vm_restore(vm, from, &site, NULL, err);
}
