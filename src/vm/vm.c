#include "vm/vm.h"

#include "base/log.h"
#include "base/text.h"
#include "image/initramfs.h"
#include "image/kernel.h"
#include "vmm/changed_pages.h"
#include "vmm/patch.h"

#include <sys/stat.h>

enum {
    /*
     * Longer than the agent's own limit, so that the agent can say why a freeze failed, and longer
     * than the agent's first scan of large programs takes under emulation.
     */
    FREEZE_TIMEOUT_MS = 180 * 1000,
    SYNC_TIMEOUT_MS = 300 * 1000,
};

static int attach(struct vm *vm, const struct vm_site *site, struct error *err)
{
    if (site->image < 0)
        return 0;
    if (vm->agent)
        agent_conn_resume(vm->agent, take_fd(&vm->vmm->agent));
    else
        vm->agent = agent_conn_new(take_fd(&vm->vmm->agent), site->alarm, err);
    return vm->agent ? 0 : -1;
}

static int start(struct vm *vm, struct vmm_launch *launch, const struct vm_site *site,
                 struct error *err)
{
    g_autofree char *fresh = text_random_uuid();

    g_strlcpy(vm->generation, launch->generation ? launch->generation : fresh,
              sizeof(vm->generation));
    vm->machine = *launch->machine;
    vm->throttle = (struct throttle){ 0 };
    launch->generation = vm->generation;
    launch->dir = site->dir;
    launch->image = site->image;
    launch->modules = site->modules;
    launch->pmem = launch->spare_disk_bytes ? NULL : site->pmem;
    launch->outlive = site->outlive;
    vm->vmm = vm->machine.ops->start(launch, err);
    return vm->vmm ? 0 : -1;
}

int vm_boot(struct vm *vm, const struct machine *machine, const struct vm_site *site, int kernel,
            int layers, const char *arguments, struct error *err)
{
    AUTO(closep) int elf = file_open(kernel, KERNEL_ELF, err);
    AUTO(closep) int initramfs = elf < 0 ? -1 : initramfs_build(kernel, machine->ops->modules, err);
    /* The image is empty, so a capture finds all that the boot wrote among the changed pages. */
    AUTO(memory_image_unrefp)
    struct memory_image *memory =
        initramfs < 0 ? NULL : memory_image_new(machine_ram_bytes(machine), err);
    struct vmm_launch launch = {
        .machine = machine,
        .layers = layers,
        .memory = memory,
        .kernel = elf,
        .initramfs = initramfs,
        .arguments = arguments,
    };

    if (!memory || memory_image_seal(memory, err) < 0)
        return -1;
    return start(vm, &launch, site, err) < 0 ? -1 : attach(vm, site, err);
}

static ino_t inode_of(int fd)
{
    struct stat status = { 0 };

    fstat(fd, &status);
    return status.st_ino;
}

int vm_start_spare(struct vm *vm, const struct machine *machine, const struct vm_site *site,
                   uint64_t disk_bytes, struct error *err)
{
    AUTO(memory_image_unrefp)
    struct memory_image *nothing = memory_image_new(machine_ram_bytes(machine), err);
    struct vmm_launch launch = {
        .machine = machine,
        .layers = -1,
        .memory = nothing,
        .spare_disk_bytes = disk_bytes,
        .kernel = -1,
    };

    vm->spare_files[0] = inode_of(site->image);
    vm->spare_files[1] = inode_of(site->modules);
    return !nothing || memory_image_seal(nothing, err) < 0 ? -1 : start(vm, &launch, site, err);
}

/* The store replaces a damaged file, and only the file that is there now has been checked. */
static int assign(struct vm *vm, const struct capture *from, const struct vm_site *site,
                  struct error *err)
{
    if (vm->spare_files[0] != inode_of(site->image) ||
        vm->spare_files[1] != inode_of(site->modules))
        return error_set(err, ERROR_CONFLICT, "the image has been replaced");
    vm->machine = from->machine;
    pmem_set(&vm->vmm->pmem, site->pmem);
    return vm->machine.ops->assign(vm->vmm, from->memory, from->layers.fd, err);
}

int vm_restore(struct vm *vm, struct capture *from, const struct vm_site *site,
               const char *generation, struct error *err)
{
    struct vmm_launch launch = {
        .machine = &from->machine,
        .layers = from->layers.fd,
        .memory = from->memory,
        .generation = generation,
        .kernel = -1,
    };

    if ((vm->vmm ? assign(vm, from, site, err) : start(vm, &launch, site, err)) < 0 ||
        capture_wait(from, err) < 0)
        return -1;
    return vm->machine.ops->resume(vm->vmm, from->devices, err) < 0 ? vm_explain(vm, err)
                                                                    : attach(vm, site, err);
}

int vm_adopt(struct vm *vm, const struct vm_site *site, struct error *err)
{
    vm->vmm = vm->machine.ops->adopt(site->dir, err);
    return vm->vmm ? attach(vm, site, err) : -1;
}

/* Otherwise the guest's programs would wait for ever on connections that no longer exist. */
static void destroy_connections(void *agent)
{
    agent_conn_notify(agent, OP_CONNECTIONS, NULL);
}

int vm_connect(struct vm *vm, struct network *network, bool after_loss, struct error *err)
{
    if (after_loss)
        destroy_connections(vm->agent);
    vm->gateway = gateway_start(network, vm->vmm, destroy_connections, vm->agent, err);
    return vm->gateway ? 0 : error_wrap(err, "connect its network");
}

static int capture_with_agent_suspended(struct vm *vm, struct vmm_state *state, struct error *err)
{
    if (vm->agent)
        agent_conn_suspend(vm->agent);

    int result = throttle_begin_save(&vm->throttle, vm->vmm, err) < 0
                     ? -1
                     : vm->machine.ops->capture(vm->vmm, state, err);
    throttle_end_save(&vm->throttle, vm->vmm);
    if (vm->agent)
        agent_conn_resume(vm->agent, take_fd(&vm->vmm->agent));
    return result;
}

struct capture *vm_begin_capture(struct vm *vm)
{
    int64_t start_us = clock_monotonic_us();
    struct error ignored;
    struct capture *capture = capture_new(&vm->machine, &ignored);

    if (!capture)
        return NULL;
    if (patch_is_likely(vm->vmm))
        return capture;
    changed_pages_reserve(vm->vmm, capture->memory);
    log_info("a capture reserved its pages in %.1f ms", clock_ms_since(start_us));
    return capture;
}

struct capture *vm_capture(struct vm *vm, struct capture *begun, int scratch, struct error *err)
{
    AUTO(capture_unrefp)
    struct capture *capture = begun ? capture_ref(begun) : capture_new(&vm->machine, err);

    if (!capture || scratch_create(&capture->layers, scratch, err) < 0)
        return NULL;

    struct vmm_state state = { .layers = capture->layers.fd, .memory = capture->memory };
    int result = capture_with_agent_suspended(vm, &state, err);

    capture->memory = state.memory;
    if (result < 0) {
        vm_explain(vm, err);
        return NULL;
    }
    log_info("a capture stopped its guest for %.1f ms", state.stopped_ms);
    capture->devices = state.devices;
    capture->machine.snapshot_version = vm->vmm->snapshot_version;
    capture->agent_protocol = vm->agent ? agent_conn_protocol(vm->agent) : 0;
    g_strlcpy(capture->generation, vm->generation, sizeof(capture->generation));
    if (!state.memory_whole)
        capture_complete(capture, vm->vmm);
    return TAKE(capture);
}

static int halt_into(struct vm *vm, struct capture *capture, int scratch, struct error *err)
{
    struct layers layers;

    if (throttle_begin_save(&vm->throttle, vm->vmm, err) == 0)
        capture->devices = vm->machine.ops->halt(vm->vmm, err);
    if (!capture->devices)
        return vm_explain(vm, err);
    capture->in_place = true;
    memory_image_unref(capture->memory);
    capture->memory = changed_pages_overlay(vm->vmm, err);
    if (!capture->memory || scratch_create(&capture->layers, scratch, err) < 0 ||
        layers_scan(&layers, vm->vmm->dir, err) < 0)
        return -1;
    return layers_link(&layers, layers.count - layers_top_is_empty(&layers), capture->layers.fd,
                       err);
}

struct capture *vm_halt(struct vm *vm, int scratch, struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = capture_new(&vm->machine, err);

    agent_conn_suspend(vm->agent);
    if (!capture || halt_into(vm, capture, scratch, err) < 0)
        return NULL;
    capture->machine.snapshot_version = vm->vmm->snapshot_version;
    capture->agent_protocol = agent_conn_protocol(vm->agent);
    return TAKE(capture);
}

int vm_proceed(struct vm *vm, struct error *err)
{
    throttle_end_save(&vm->throttle, vm->vmm);

    int result = vm->machine.ops->proceed(vm->vmm, err);
    agent_conn_resume(vm->agent, take_fd(&vm->vmm->agent));
    return result < 0 ? vm_explain(vm, err) : 0;
}

int vm_freeze(struct vm *vm, bool sync, struct reply *scan, struct error *err)
{
    return vm_freeze_within(vm, sync, sync ? SYNC_TIMEOUT_MS : FREEZE_TIMEOUT_MS, scan, err);
}

int vm_freeze_within(struct vm *vm, bool sync, int64_t timeout_ms, struct reply *scan,
                     struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u8(&args, sync);
    if (agent_conn_call(vm->agent, OP_FREEZE, &args, wait_for_ms(timeout_ms), scan, err) == 0)
        return 0;
    vm_explain(vm, err);
    return error_wrap(err, "freeze the workload");
}

int vm_explain(struct vm *vm, struct error *err)
{
    if (vm->vmm)
        vmm_explain(vm->vmm, err);
    return -1;
}

void vm_release(struct vm *vm)
{
    g_clear_pointer(&vm->gateway, gateway_stop);
    if (vm->agent)
        agent_conn_close(vm->agent);
    g_clear_pointer(&vm->agent, agent_conn_unref);
    if (vm->vmm)
        vm->machine.ops->release(TAKE(vm->vmm));
}

void vm_destroy(struct vm *vm)
{
    g_clear_pointer(&vm->gateway, gateway_stop);
    if (vm->agent)
        agent_conn_close(vm->agent);
    g_clear_pointer(&vm->vmm, vmm_destroy);
    vm_release(vm);
}

void vm_destroy_keeping_agent(struct vm *vm)
{
    g_clear_pointer(&vm->gateway, gateway_stop);
    if (vm->agent)
        agent_conn_suspend(vm->agent);
    g_clear_pointer(&vm->agent, agent_conn_unref);
    vm_destroy(vm);
}

const struct demand vm_start_demand = {
    .bytes = { [RESOURCE_MEMORY] = 48 * MIB, [RESOURCE_DISK] = 4 * MIB }
};

int vm_start_parallelism(void)
{
    return 2 * (int)g_get_num_processors();
}
