#include "vmm/firecracker/fc_launch.h"

#include "base/file.h"
#include "base/socket.h"
#include "vmm/console.h"
#include "vmm/disk_conn.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/firecracker/fc_host.h"
#include "vmm/firecracker/fc_memory.h"
#include "vmm/mapping.h"
#include "vmm/pmem_files.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define CONSOLE_FIFO "console.fifo"

/* The console is a FIFO, so that a later daemon can continue to read it. */
static int open_console(struct vmm *vmm, int flags, struct error *err)
{
    int fd = openat(vmm->dir, CONSOLE_FIFO, flags | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? error_sys(err, errno, "open " CONSOLE_FIFO) : fd;
}

int fc_launch_read_console(struct vmm *vmm, struct error *err)
{
    int fifo = open_console(vmm, O_RDONLY, err);
    /* Firecracker does not exit when its guest powers off. */
    const struct console_watch watch = { vmm->process.pidfd, vmm->disk_server, .on_halt = true };

    vmm->console = fifo < 0 ? NULL : console_start(fifo, vmm->dir, watch, err);
    return vmm->console ? 0 : -1;
}

/* The descriptors that only Firecracker and its disk server keep. */
struct handed_over {
    int console;
    int raw_disk;
    int disk_listener;
    int disk_socket;
    int mapper_listener;
    int no_memory;
    int pmem[PMEM_COUNT];
};

static void handed_over_close(struct handed_over *handed)
{
    closep(&handed->console);
    closep(&handed->raw_disk);
    closep(&handed->disk_listener);
    closep(&handed->disk_socket);
    closep(&handed->mapper_listener);
    closep(&handed->no_memory);
    for (int i = 0; i < PMEM_COUNT; i++)
        closep(&handed->pmem[i]);
}

/* Firecracker keeps its memory file open, so with a mapper that is a file which holds nothing. */
static int add_mapper(struct vmm *vmm, uint64_t memory_bytes, struct handed_over *handed, int *fds,
                      struct error *err)
{
    if ((fds[FC_FD_MAPPER] = fc_memory_mapper(err)) < 0 ||
        (handed->mapper_listener = socket_listen(vmm->dir, MAPPING_SOCKET, err)) < 0 ||
        (handed->no_memory = file_anonymous("no memory", NULL, 0, err)) < 0)
        return -1;
    fds[FC_FD_MAPPER_LISTENER] = handed->mapper_listener;
    fds[FC_FD_MEMORY] = handed->no_memory;
    return ftruncate(handed->no_memory, (off_t)memory_bytes) < 0
               ? error_sys(err, errno, "create a memory file")
               : 0;
}

static int add_disk(struct firecracker *fc, const struct vmm_launch *launch, struct jail_spec *jail,
                    struct handed_over *handed, int *fds, struct error *err)
{
    struct error ignored; /* `ramet doctor` reports it */

    if (jail_is_on()) {
        fds[FC_FD_DISK_LISTENER] = handed->disk_listener = disk_conn_listen(&fc->vmm, err);
        if (handed->disk_listener < 0 || fc_config_add_server(jail, fds, err) < 0)
            return -1;
    }
    if (fc_host_check_fuse(&ignored) == 0)
        return vmm_begin_disk(&fc->vmm, launch, &fc->disk.layers, err);

    /* The server then only keeps the memory's segments, and has a socket that leads nowhere. */
    fds[FC_FD_DISK_SOCKET] = handed->disk_socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (handed->disk_socket < 0)
        return error_sys(err, errno, "create a socket");
    jail->fuse.socket = FC_FD_DISK_SOCKET;
    fds[FC_FD_DISK] = handed->raw_disk = layers_flatten(launch->layers, fc->vmm.dir, err);
    return handed->raw_disk < 0 ? -1 : 0;
}

int fc_launch(struct firecracker *fc, const struct vmm_launch *launch, struct error *err)
{
    struct vmm *vmm = &fc->vmm;
    g_autofree char *program = program_find_for(
        &vmm->ops->program, launch->machine->snapshot_version, launch->machine->binary_bytes, err);
    const char *const argv[] = { program, "--api-sock", FC_API_SOCKET, "--level", "Error", NULL };
    AUTO(handed_over_close) struct handed_over handed = { -1, -1, -1, -1, -1, -1, { -1, -1 } };
    struct jail_spec jail = { .binds_sockets = true,
                              .tap_fd = vmm_has_network(launch) ? FC_FD_FRAMES : 0 };
    struct error ignored; /* `ramet doctor` reports it */
    int fds[FC_FD_COUNT];

    if (!program)
        return -1;
    if (mkfifoat(vmm->dir, CONSOLE_FIFO, 0600) < 0)
        return error_sys(err, errno, "create " CONSOLE_FIFO);
    if ((handed.console = open_console(vmm, O_RDWR, err)) < 0 ||
        (fc->state = file_anonymous("device state", NULL, 0, err)) < 0 ||
        (fc->booted && (fc->diff = file_anonymous("changed pages", NULL, 0, err)) < 0))
        return -1;

    memset(fds, -1, sizeof(fds));
    fds[FC_FD_MEMORY] = memory_image_fd(memory_image_base(launch->memory));
    fds[FC_FD_STATE] = fc->state;
    fds[FC_FD_DIFF] = fc->diff;
    fds[FC_FD_CONSOLE] = handed.console;
    fds[FC_FD_IMAGE] = launch->image;
    fds[FC_FD_KERNEL] = launch->kernel;
    fds[FC_FD_INITRAMFS] = fc->booted ? launch->initramfs : -1;
    fds[FC_FD_MODULES] = vmm_has_modules(launch) ? launch->modules : -1;

    if (pmem_create(vmm, launch->machine->pmem_bytes, handed.pmem, err) < 0)
        return -1;
    memcpy(fds + FC_FD_PMEM, handed.pmem, sizeof(handed.pmem));

    fc->gets_mapper =
        (!fc->booted || vmm_has_pmem(launch->machine)) && fc_host_check_ptrace(&ignored) == 0;
    if (fc->gets_mapper &&
        add_mapper(vmm, machine_ram_bytes(launch->machine), &handed, fds, err) < 0)
        return -1;
    if (fc->has_devices && add_disk(fc, launch, &jail, &handed, fds, err) < 0)
        return -1;
    return vmm_spawn(vmm, launch, jail, argv, fds, FC_FD_COUNT, err);
}
