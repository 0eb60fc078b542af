#include "vm/boot.h"

#include "agent/command.h"
#include "image/disk.h"
#include "store/disks.h"
#include "vm/mounts.h"
#include "vm/snapshot_io.h"
#include "vm/vm.h"
#include "vmm/layers.h"

enum { WARM_UP_TIMEOUT_MS = 20 * 1000, MOUNT_TIMEOUT_MS = 120 * 1000 };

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

void booted_vm_free(struct booted_vm *booted)
{
    vm_destroy(&booted->vm);
    scratch_discard(&booted->folder);
    g_free(booted);
}

/*
 * Boots on the layers in the folder `disk`, and opens the gate. A guest that is to read a mount's
 * changes from that disk needs `with_mounts`, as it must get them before it runs.
 */
static struct booted_vm *boot_on(struct store *store, const struct spec *spec, int disk,
                                 bool with_mounts, struct error *err)
{
    const struct home *home = store->home;

    if (store_need(store, STORED_KERNEL, spec->kernel_digest, err) < 0)
        return NULL;

    AUTO(closep) int kernel = dir_open(home->kernels, spec->kernel_digest, err);
    AUTO(site_close_images) struct vm_site site = { .image = -1, .modules = -1, .alarm = -1 };
    AUTO(booted_vm_freep) struct booted_vm *booted = g_new0(struct booted_vm, 1);
    struct vm *vm = &booted->vm;
    struct greeting greeting;

    booted->folder = SCRATCH_NONE;
    if (kernel < 0 || site_open_images(store, spec, &site, err) < 0 ||
        scratch_create(&booted->folder, home->scratch, err) < 0)
        return NULL;

    if (with_mounts)
        site_try_mounts(store, spec, &site);
    site.dir = booted->folder.fd;
    if (vm_boot(vm, &spec->machine, &site, kernel, disk, "quiet", err) < 0)
        return NULL;
    if (agent_conn_hello(vm->agent, GUEST_RESTORED, wait_for_ms(VMM_BOOT_TIMEOUT_MS), &greeting,
                         err) < 0) {
        vm_explain(vm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    agent_conn_open_gate(vm->agent);
    return TAKE(booted);
}

/* Without the sync, every sandbox would write out what the boot has changed. */
static struct capture *capture_booted(struct store *store, struct vm *vm, struct error *err)
{
    return vm_freeze(vm, true, NULL, err) < 0 ? NULL
                                              : vm_capture(vm, NULL, store->home->scratch, err);
}

static struct booted_vm *boot_on_stage(struct store *store, const struct spec *spec,
                                       const struct manifest *stage, bool with_mounts,
                                       struct error *err)
{
    AUTO(scratch_discard) struct scratch disk = SCRATCH_NONE;

    if (scratch_create(&disk, store->home->scratch, err) < 0 ||
        (stage ? snapshot_io_link_disk(stage, disk.fd, err)
               : disk_format(disk.fd, VMM_BASE_DISK, spec->disk_bytes, err)) < 0)
        return NULL;
    return boot_on(store, spec, disk.fd, with_mounts, err);
}

struct booted_vm *boot_stage(struct store *store, const struct spec *spec,
                             const struct manifest *stage, struct error *err)
{
    return boot_on_stage(store, spec, stage, spec->mounts != NULL, err);
}

int boot_mount(struct store *store, const struct spec *spec, const char *user, struct vm *vm,
               struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    mounts_put_request(spec->mounts, user, &args);
    if (site_fill_mounts(store, spec, vm, err) < 0 ||
        agent_conn_call(vm->agent, OP_MOUNTS, &args, wait_for_ms(MOUNT_TIMEOUT_MS), NULL, err) < 0)
        return vm_explain(vm, err);
    return 0;
}

struct capture *boot_cold(struct store *store, const struct spec *spec,
                          const struct manifest *stage, struct error *err)
{
    AUTO(booted_vm_freep) struct booted_vm *booted = boot_on_stage(store, spec, stage, false, err);

    if (!booted)
        return NULL;
    warm_up_python(booted->vm.agent, spec);
    boot_warm_up_shell(booted->vm.agent, spec);
    boot_warm_up(booted->vm.agent, spec);
    return capture_booted(store, &booted->vm, err);
}

static int check_stored_layers(struct store *store, int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);
    struct digest digest;

    for (guint i = 0; names && i < names->len; i++) {
        if (!disks_linked(dir, names->pdata[i], &digest))
            continue;

        AUTO(closep) int layer = disks_open(store, DISK_LAYER, digest.hex, false, err);
        if (layer < 0)
            return error_wrap(err, "the disk");
    }
    return names ? 0 : -1;
}

struct booted_vm *boot_left_disk(struct store *store, const struct spec *spec, int disk,
                                 struct error *err)
{
    AUTO(scratch_discard) struct scratch checked = SCRATCH_NONE;

    if (check_stored_layers(store, disk, err) < 0 ||
        scratch_create(&checked, store->home->scratch, err) < 0 ||
        layers_salvage(disk, spec->disk_bytes, checked.fd, err) < 0)
        return NULL;
    return boot_on(store, spec, checked.fd, spec->mounts != NULL, err);
}

struct capture *boot_cold_on_left_disk(struct store *store, const struct spec *spec, int disk,
                                       struct error *err)
{
    AUTO(booted_vm_freep) struct booted_vm *booted = boot_left_disk(store, spec, disk, err);

    /* Each boot adds layers, so a guest that keeps rebooting needs them merged. */
    if (!booted || booted->vm.machine.ops->prepare_capture(booted->vm.vmm, err) < 0)
        return NULL;
    return capture_booted(store, &booted->vm, err);
}

/* Opens the images and the VM's folder. Returns the folder, which is site->dir too. */
static int open_site(struct store *store, const char *folder, const struct spec *spec,
                     struct vm_site *site, struct error *err)
{
    site->outlive = true;
    if (site_open_all(store, spec, site, err) < 0)
        return -1;
    return site->dir = dir_ensure(store->home->sandboxes, folder, err);
}

int boot_restore(struct store *store, struct vm *vm, const char *folder, const struct spec *spec,
                 struct capture *from, int alarm, struct error *err)
{
    AUTO(site_close_images) struct vm_site site = { .alarm = alarm };
    AUTO(closep) int dir = open_site(store, folder, spec, &site, err);

    return dir < 0 ? -1 : vm_restore(vm, from, &site, NULL, err);
}

int boot_start_spare(struct store *store, struct vm *vm, const char *folder,
                     const struct spec *spec, struct error *err)
{
    AUTO(site_close_images) struct vm_site site = { .alarm = -1 };
    AUTO(closep) int dir = open_site(store, folder, spec, &site, err);

    return dir < 0 ? -1 : vm_start_spare(vm, &spec->machine, &site, spec->disk_bytes, err);
}
