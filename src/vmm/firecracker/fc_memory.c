#include "vmm/firecracker/fc_memory.h"

#include "base/embedded.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/mapper/mapper.h"
#include "vmm/mapping.h"
#include "vmm/pmem_files.h"
#include "vmm/tracee.h"

#include <elf.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    STACK_BYTES = 64 * 1024,
    THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM,
    EXIT_GRACE_MS = 2000,
};

int fc_memory_mapper(struct error *err)
{
    return embedded_open(MAPPER_NAME, embedded_injected_mapper, embedded_injected_mapper_end, err);
}

static bool stat_descriptor(const struct vmm *vmm, int number, struct stat *status)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", vmm->process.pid, number);

    return stat(path, status) == 0;
}

/* Runs the tracee up to the entry of its next mmap of the file that it has as descriptor `number`.
 */
static int await_mmap(const struct vmm *vmm, struct tracee *tracee, int number, struct error *err)
{
    struct stat wanted;
    struct stat mapped;

    while (tracee_await_call(tracee, SYS_mmap, err) == 0)
        if (!(tracee->call.arguments[3] & MAP_ANONYMOUS) && stat_descriptor(vmm, number, &wanted) &&
            stat_descriptor(vmm, (int)tracee->call.arguments[4], &mapped) &&
            mapped.st_dev == wanted.st_dev && mapped.st_ino == wanted.st_ino)
            return 0;
    return -1;
}

static int map_new(struct tracee *tracee, uint64_t size, uint64_t protection, int fd,
                   uint64_t *address, struct error *err)
{
    const struct tracee_call call = {
        SYS_mmap,
        { 0, size, protection, MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0),
          (uint64_t)fd },
    };

    return tracee_inject(tracee, &call, 0, address, err);
}

static int start_mapper(struct tracee *tracee, struct error *err)
{
    uint64_t size = (uintptr_t)embedded_injected_mapper_end - (uintptr_t)embedded_injected_mapper;
    Elf64_Ehdr header;
    uint64_t code;
    uint64_t stack;
    uint64_t thread;

    memcpy(&header, embedded_injected_mapper, sizeof(header));
    if (map_new(tracee, size, PROT_READ | PROT_EXEC, FC_FD_MAPPER, &code, err) < 0 ||
        map_new(tracee, STACK_BYTES, PROT_READ | PROT_WRITE, -1, &stack, err) < 0)
        return -1;

    const struct tracee_call clone = {
        SYS_clone, { THREAD_FLAGS, stack + STACK_BYTES, [5] = FC_FD_MAPPER_LISTENER }
    };
    return tracee_inject(tracee, &clone, code + header.e_entry, &thread, err);
}

/*
 * Firecracker maps the memory above 4 GiB in a call of its own. Each of its calls is skipped and
 * gets its part of one range, which is all that the mapper knows of.
 */
static int replace_mmaps(struct vmm *vmm, struct tracee *tracee, struct error *err)
{
    uint64_t size = memory_image_size(vmm->memory);
    uint64_t address = 0;

    for (uint64_t at = 0, part; at < size; at += part) {
        if (await_mmap(vmm, tracee, FC_FD_MEMORY, err) < 0)
            return -1;
        part = tracee->call.arguments[1];
        if (tracee->call.arguments[5] != at || part > size - at ||
            (tracee->call.arguments[3] & MAP_TYPE) != MAP_PRIVATE)
            return error_set(err, ERROR_UNSUPPORTED, "Firecracker maps it in an unknown way");
        if (tracee_skip_call(tracee, err) < 0 ||
            (at == 0 && (map_new(tracee, size, PROT_NONE, -1, &address, err) < 0 ||
                         start_mapper(tracee, err) < 0)) ||
            tracee_return(tracee, address + at, err) < 0)
            return -1;
    }
    vmm->mapped_at = address;
    return mapping_begin(vmm, err);
}

/* Lets Firecracker map each device's empty file, and fills the devices before it goes on. */
static int fill_devices(struct vmm *vmm, struct tracee *tracee, struct error *err)
{
    bool has_mapper = vmm->mapped_at;

    for (int i = 0; i < PMEM_COUNT; i++) {
        uint64_t address;

        if (vmm->pmem.files[i] < 0)
            continue;
        if (await_mmap(vmm, tracee, FC_FD_PMEM + i, err) < 0)
            return -1;

        const struct tracee_call call = tracee->call;
        if (tracee_skip_call(tracee, err) < 0 ||
            tracee_inject(tracee, &call, 0, &address, err) < 0 ||
            (!has_mapper && start_mapper(tracee, err) < 0) ||
            tracee_return(tracee, address, err) < 0)
            return -1;
        has_mapper = true;
    }
    return pmem_fill(vmm, err);
}

struct load {
    struct vmm *vmm;
    bool boots;
    atomic_bool traced; /* The tracing has ended, in whichever way. */
    int result;
    struct error error;
};

/* A wait for a tracee has no timeout, so this thread ends a wait that can come to nothing. */
static void *request_load(void *data)
{
    struct load *load = data;
    char how[64];

    load->result = (load->boots ? fc_config_start : fc_config_load)(load->vmm, &load->error);
    if (!load->traced && !process_ended(&load->vmm->process, EXIT_GRACE_MS, how, sizeof(how)))
        pidfd_send_signal(load->vmm->process.pidfd, SIGKILL, NULL, 0);
    return NULL;
}

int fc_memory_start(struct vmm *vmm, bool boots, struct error *err)
{
    struct load load = { .vmm = vmm, .boots = boots };
    struct tracee tracee;

    if (tracee_attach(&tracee, vmm->process.pid, err) < 0)
        return error_wrap(err, "trace Firecracker");

    GThread *thread = g_thread_try_new("load", request_load, &load, NULL);
    int result = !thread ? error_sys(err, EAGAIN, "start a thread")
                 : !boots && replace_mmaps(vmm, &tracee, err) < 0 ? -1
                                                                  : fill_devices(vmm, &tracee, err);
    bool ended = result < 0 && err->kind == ERROR_NOT_RUNNING;

    load.traced = true;
    if (result < 0 || (result = tracee_detach(&tracee, err)) < 0)
        pidfd_send_signal(vmm->process.pidfd, SIGKILL, NULL, 0);
    if (thread)
        g_thread_join(thread);

    /* A Firecracker that refuses the state says why, and then exits. */
    if (result < 0 && !(ended && load.result < 0))
        return error_wrap(err, "map the guest's memory");
    if (load.result < 0)
        *err = load.error;
    return load.result;
}
