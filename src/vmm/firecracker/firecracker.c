#include "vmm/firecracker/firecracker.h"

#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "proto/protocol.h"
#include "vmm/changed_pages.h"
#include "vmm/console.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/fc_config.h"
#include "vmm/firecracker/fc_disk.h"
#include "vmm/firecracker/fc_host.h"
#include "vmm/firecracker/fc_memory.h"
#include "vmm/mapping.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define CONSOLE_FIFO "console.fifo"

enum {
    CONNECT_TIMEOUT_MS = 30 * 1000,
    RETRY_MS = 10,
    MAX_CPUS = 32,
    MAX_STALE_FRAMES = 65536,
    DIFF_BLOCK_BYTES = 256 * 1024,
};

struct firecracker {
    struct vmm vmm;
    int state; /* Anonymous files through which Firecracker reads and writes snapshots. */
    int diff;  /* Only a booted VM has this. */
    struct fc_disk disk;
    bool has_devices;
    bool gets_mapper;
    bool booted; /* The VM was booted, so its memory is not a mapping of the memory image. */
};

static struct firecracker *firecracker_of(struct vmm *vmm)
{
    return (struct firecracker *)vmm;
}

static void firecracker_release(struct vmm *vmm)
{
    closep(&firecracker_of(vmm)->state);
    closep(&firecracker_of(vmm)->diff);
    closep(&firecracker_of(vmm)->disk.server);
    vmm_clear(vmm);
    g_free(vmm);
}

static int firecracker_new(int dir, struct vmm **out, struct error *err)
{
    struct firecracker *fc = g_new0(struct firecracker, 1);

    fc->state = fc->diff = -1;
    fc->disk = (struct fc_disk){ .vmm = &fc->vmm, .server = -1 };
    *out = &fc->vmm;
    return vmm_init(&fc->vmm, &firecracker_ops, dir, err);
}

/* The console is a FIFO, so that a later daemon can continue to read it. */
static int open_console(struct vmm *vmm, int flags, struct error *err)
{
    int fd = openat(vmm->dir, CONSOLE_FIFO, flags | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? error_sys(err, errno, "open " CONSOLE_FIFO) : fd;
}

/* A guest must not run on without its disk, so the end of the disk server ends the VMM. */
static int read_console(struct vmm *vmm, struct error *err)
{
    int fifo = open_console(vmm, O_RDONLY, err);

    vmm->console = fifo < 0 ? NULL
                            : console_start(fifo, vmm->dir, vmm->process.pidfd,
                                            firecracker_of(vmm)->disk.server, err);
    return vmm->console ? 0 : -1;
}

/*
 * Connects vmm->agent to an agent that is known to listen, without waiting for the guest. Each
 * snapshot and each restore resets the connection. Firecracker's "OK" line is left in the stream,
 * because the agent handshake discards everything that precedes its answer.
 */
static int vsock_connect(struct vmm *vmm, struct error *err)
{
    g_autofree char *request = g_strdup_printf("CONNECT %d\n", AGENT_VSOCK_PORT);
    struct wait wait = wait_for_ms(CONNECT_TIMEOUT_MS);
    AUTO(closep) int node = fc_api_find_socket(vmm, FC_VSOCK_SOCKET, err);
    AUTO(closep)
    int socket = node < 0 ? -1 : socket_connect(AT_FDCWD, io_fd_path(node, NULL).text, err);

    closep(&vmm->agent);
    if (socket < 0 || socket_send(socket, request, strlen(request), -1, wait, err) < 0)
        return -1;
    vmm->agent = take_fd(&socket);
    return 0;
}

/*
 * Connects vmm->agent to a booting guest. Firecracker delays a request until the guest's driver is
 * up, and then closes the connection if the agent does not listen yet.
 */
static int vsock_await(struct vmm *vmm, struct error *err)
{
    struct wait wait = wait_for_ms(VMM_BOOT_TIMEOUT_MS);
    char first;

    while (vsock_connect(vmm, err) == 0) {
        if (wait_fd(wait, vmm->agent, POLLIN, err) < 0 || clock_monotonic_ms() > wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "the guest did not answer in time");
        if (read(vmm->agent, &first, 1) == 1)
            return 0;
        g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return -1;
}

static int firecracker_check_forks(struct error *err)
{
    if (fc_host_check_fuse(err) < 0)
        return error_wrap(err, "Firecracker would copy the whole disk at each fork");
    if (fc_host_check_ptrace(err) < 0)
        return error_wrap(err, "Firecracker would copy all memory at each fork");
    return 0;
}

/* The descriptors that only Firecracker and its disk server keep. */
struct handed_over {
    int console;
    int disk;
    int mapper_listener;
    int no_memory;
};

static void handed_over_close(struct handed_over *handed)
{
    closep(&handed->console);
    closep(&handed->disk);
    closep(&handed->mapper_listener);
    closep(&handed->no_memory);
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

static int launch_process(struct firecracker *fc, const struct vmm_launch *launch,
                          struct error *err)
{
    struct vmm *vmm = &fc->vmm;
    g_autofree char *program =
        program_find_for(&firecracker_ops.program, launch->machine->snapshot_version,
                         launch->machine->binary_bytes, err);
    const char *const argv[] = { program, "--api-sock", FC_API_SOCKET, "--level", "Error", NULL };
    AUTO(handed_over_close) struct handed_over handed = { -1, -1, -1, -1 };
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

    fc->gets_mapper = !fc->booted && fc_host_check_ptrace(&ignored) == 0;
    if (fc->gets_mapper && add_mapper(vmm, launch->machine->memory_bytes, &handed, fds, err) < 0)
        return -1;
    if (fc->has_devices &&
        ((fc_host_check_fuse(&ignored) == 0 && fc_disk_add_server(&jail, fds, err) < 0) ||
         (handed.disk = fc_disk_create(&fc->disk, launch, &jail, fds, err)) < 0))
        return -1;
    return vmm_spawn(vmm, launch, jail, argv, fds, FC_FD_COUNT, err);
}

static struct vmm *firecracker_start(const struct vmm_launch *launch, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if ((launch->spare_disk_bytes && firecracker_check_forks(err) < 0) ||
        firecracker_new(launch->dir, &vmm, err) < 0)
        return NULL;

    struct firecracker *fc = firecracker_of(vmm);
    fc->has_devices = launch->image >= 0;
    fc->booted = launch->kernel >= 0;
    if (launch_process(fc, launch, err) < 0 || read_console(vmm, err) < 0)
        return NULL;
    if ((!launch->spare_disk_bytes && fc_disk_serve(&fc->disk, err) < 0) ||
        fc_config_console(vmm, err) < 0) {
        vmm_explain(vmm, err);
        return NULL;
    }
    if (fc->booted &&
        (fc_config_boot(vmm, launch, err) < 0 || (fc->has_devices && vsock_await(vmm, err) < 0))) {
        vmm_explain(vmm, err);
        error_wrap(err, "boot");
        return NULL;
    }
    return TAKE(vmm);
}

static int firecracker_assign(struct vmm *vmm, struct memory_image *memory, int layers,
                              struct error *err)
{
    struct fc_disk *disk = &firecracker_of(vmm)->disk;

    vmm_set_memory(vmm, memory);
    return layers_put_under(&disk->layers, layers, err) < 0 ? -1 : fc_disk_serve(disk, err);
}

static int firecracker_resume(struct vmm *vmm, GBytes *devices, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);

    if (io_pwrite_all(fc->state, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), 0) < 0)
        return error_sys(err, errno, "hand over the device state");
    if (fc->gets_mapper ? fc_memory_load(vmm, err) < 0
                        : mapping_begin(vmm, err) < 0 || fc_config_load(vmm, err) < 0)
        return -1;
    return fc->has_devices ? vsock_connect(vmm, err) : 0;
}

static int firecracker_prepare_capture(struct vmm *vmm, struct error *err)
{
    return fc_disk_settle(&firecracker_of(vmm)->disk, err);
}

static int set_state(struct vmm *vmm, const char *state, struct error *err)
{
    return fc_api_do(vmm, "PATCH", "/vm", json_pack("{s:s}", "state", state), err);
}

static int request_snapshot(struct vmm *vmm, json_t *memory_path, struct error *err)
{
    return fc_api_do(vmm, "PUT", "/snapshot/create",
                     json_pack("{s:s, s:o, s:o}", "snapshot_type", "Diff", "snapshot_path",
                               fc_config_path(FC_FD_STATE), "mem_file_path", memory_path),
                     err);
}

/*
 * Firecracker has no request for the device state alone, and a restored guest's changed pages are
 * read from its page map. But it writes and syncs the state before it opens the memory file, and a
 * failure has no side effects. So it gets a memory file that it cannot resize. That spares a copy
 * of the pages, and spares the guest the faults of KVM's dirty log.
 */
static int save_devices(struct firecracker *fc, struct error *err)
{
    AUTO(closep) int log = vmm_open_log(&fc->vmm, err);
    off_t logged = log < 0 ? -1 : lseek(log, 0, SEEK_END);

    if (logged < 0 || ftruncate(fc->state, 0) < 0)
        return log < 0 ? -1 : error_sys(err, errno, "empty the file for the device state");
    if (request_snapshot(&fc->vmm, json_string("/dev/null"), err) < 0 &&
        !strstr(err->message, "on the memory backing file"))
        return -1;
    if (lseek(fc->state, 0, SEEK_END) <= 0)
        return error_set(err, ERROR_UNSUPPORTED, "this Firecracker saves no state without memory");

    /* The expected error would later be taken for the cause of the VMM's end. */
    G_GNUC_UNUSED int ignored = ftruncate(log, logged);
    return 0;
}

/*
 * Makes a VM in an unknown state run. In Firecracker 1.16.1, a resume leaves vsock waiting for the
 * guest to confirm a reset that only a snapshot sends. So a paused VM gets a snapshot request
 * first, whose failure is ignored, and a running VM gets no resume.
 */
static int ensure_running(struct firecracker *fc, struct error *err)
{
    AUTO_JSON *instance = fc_api_query(&fc->vmm, "GET", "/", NULL, err);

    if (g_strcmp0(json_get_text(instance, "state"), "Paused") != 0)
        return instance ? 0 : -1;
    save_devices(fc, err);
    return set_state(&fc->vmm, "Resumed", err);
}

/* After a boot, the first diff has every page ever written. */
static int copy_diff(int diff, struct memory_image *out, struct error *err)
{
    g_autofree char *block = g_malloc(DIFF_BLOCK_BYTES);
    off_t at = 0;
    off_t end = 0;
    int found;

    while ((found = file_next_extent(diff, &at, &end, err)) > 0) {
        for (ssize_t count; at < end; at += count) {
            count = io_pread_all(diff, block, (size_t)MIN(end - at, DIFF_BLOCK_BYTES), at);
            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "read the guest's memory");
            if (memory_image_write(out, (uint64_t)at, block, (size_t)count, err) < 0)
                return -1;
        }
    }
    return found;
}

/* Only a booted VM, whose memory is no mapping of an image, has Firecracker write its pages. */
static int capture_stopped(struct firecracker *fc, const struct changed_pages *pages,
                           struct vmm_state *state, struct error *err)
{
    struct vmm *vmm = &fc->vmm;
    int64_t start_us = clock_monotonic_us();

    if (set_state(vmm, "Paused", err) < 0 ||
        (fc->booted ? request_snapshot(vmm, fc_config_path(FC_FD_DIFF), err)
                    : save_devices(fc, err)) < 0)
        return -1;

    if (fc->has_devices && fc_disk_capture(&fc->disk, state->layers, err) < 0)
        return -1;
    if ((fc->booted ? copy_diff(fc->diff, state->memory, err)
                    : mapping_capture(vmm, pages, state, -1, err)) < 0 ||
        set_state(vmm, "Resumed", err) < 0)
        return -1;
    state->stopped_ms = clock_ms_since(start_us);
    return 0;
}

static GBytes *read_state(const struct firecracker *fc, struct error *err)
{
    lseek(fc->state, 0, SEEK_SET);
    return file_read_fd(fc->state, "the device state", VMM_DEVICES_MAX_BYTES, err);
}

static int firecracker_capture(struct vmm *vmm, struct vmm_state *state, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    struct error later;

    if (!fc->booted && changed_pages_open(&pages, vmm, err) < 0)
        return -1;

    if (fc_disk_begin_capture(&fc->disk, err) < 0) {
        fc_disk_end_capture(&fc->disk);
        return -1;
    }

    int result = capture_stopped(fc, &pages, state, err);
    fc_disk_end_capture(&fc->disk);
    if (result < 0)
        ensure_running(fc, &later);
    if (fc->has_devices && vsock_connect(vmm, result < 0 ? &later : err) < 0)
        result = -1;
    if (result < 0)
        return -1;
    state->devices = read_state(fc, err);
    return state->devices ? 0 : -1;
}

/* Firecracker flushes the disk too, but only logs a failure. */
static GBytes *firecracker_halt(struct vmm *vmm, struct error *err)
{
    struct firecracker *fc = firecracker_of(vmm);

    if (set_state(vmm, "Paused", err) < 0 || save_devices(fc, err) < 0 ||
        fc_disk_flush(&fc->disk, err) < 0)
        return NULL;
    return read_state(fc, err);
}

static int firecracker_proceed(struct vmm *vmm, struct error *err)
{
    return ensure_running(firecracker_of(vmm), err) < 0 ? -1 : vsock_connect(vmm, err);
}

/* Drops the stale frames that the socket has queued since the guest began to run. */
static int firecracker_open_frames(int dir, int pidfd, struct error *err)
{
    AUTO(closep) int frames = pidfd_getfd(pidfd, FC_FD_FRAMES, 0);
    int domain = 0;

    (void)dir;
    if (frames < 0 ||
        getsockopt(frames, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof(domain) }) < 0 ||
        domain != AF_PACKET)
        return error_sys(err, errno, "reach Firecracker's tap device");
    for (int i = 0; i < MAX_STALE_FRAMES && recv(frames, NULL, 0, MSG_DONTWAIT) >= 0;)
        i++;
    return take_fd(&frames);
}

/*
 * Opens one of the VMM's memfds for writing. Any other file is refused, because a hostile VMM may
 * have put a file of its choice at that descriptor number.
 */
static int find_anonymous(struct vmm *vmm, int number, struct error *err)
{
    AUTO(closep) int file = vmm_open_descriptor(vmm, number, err);

    if (file < 0)
        return -1;
    /* For any other file, F_GET_SEALS returns -1 or, on tmpfs, F_SEAL_SEAL. Both have this bit. */
    if (fcntl(file, F_GET_SEALS) & F_SEAL_SEAL)
        return error_set(err, ERROR_INTERNAL, "Firecracker has lost its descriptor %d", number);

    int fd = open(io_fd_path(file, NULL).text, O_RDWR | O_CLOEXEC);
    return fd < 0 ? error_sys(err, errno, "open Firecracker's descriptor %d", number) : fd;
}

static struct vmm *firecracker_adopt(int dir, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if (firecracker_new(dir, &vmm, err) < 0)
        return NULL;

    struct firecracker *fc = firecracker_of(vmm);
    fc->has_devices = true;
    if (vmm_find(vmm, err) < 0 || mapping_adopt(vmm, FC_FD_MEMORY, err) < 0 ||
        fc_disk_adopt(&fc->disk, err) < 0 || read_console(vmm, err) < 0 ||
        (fc->state = find_anonymous(vmm, FC_FD_STATE, err)) < 0 || ensure_running(fc, err) < 0 ||
        vsock_connect(vmm, err) < 0)
        return NULL;
    return TAKE(vmm);
}

static const char *firecracker_disk_method(int dir)
{
    struct error ignored;

    if (fc_host_check_fuse(&ignored) == 0)
        return "a fork shares its parent's disk layers through FUSE, and copies none";

    AUTO(closep) int source = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    AUTO(closep) int copy = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (ioctl(copy, FICLONE, source) == 0)
        return "each sandbox's disk is a reflink";
    return "each sandbox's disk is a sparse copy, which takes time and space as it fills; "
           "with RAMET_HOME on XFS or Btrfs it would be a reflink";
}

const struct vmm_ops firecracker_ops = {
    .name = "firecracker",
    .program = { .title = "Firecracker",
                 .command = "firecracker",
                 .variable = "RAMET_FIRECRACKER",
                 .older_variable = "RAMET_FIRECRACKER_OLDER",
                 .snapshot_version_option = "--snapshot-version",
                 .where_to_get =
                     "get it from https://github.com/firecracker-microvm/firecracker/releases, "
                     "and put it on PATH as firecracker or name it in RAMET_FIRECRACKER",
                 .before_version = "Firecracker v",
                 .oldest = { 1, 16, 1 } },
    .needs_kvm = true,
    .needs_tap = true,
    .max_cpus = MAX_CPUS,
    .modules = (const char *const[]){ "virtio_mmio", "vmw_vsock_virtio_transport", NULL },
    .disk_method = firecracker_disk_method,
    .check_forks = firecracker_check_forks,
    .start = firecracker_start,
    .assign = firecracker_assign,
    .resume = firecracker_resume,
    .prepare_capture = firecracker_prepare_capture,
    .capture = firecracker_capture,
    .halt = firecracker_halt,
    .proceed = firecracker_proceed,
    .open_frames = firecracker_open_frames,
    .adopt = firecracker_adopt,
    .release = firecracker_release,
};
