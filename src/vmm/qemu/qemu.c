#include "vmm/qemu/qemu.h"

#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "vmm/changed_pages.h"
#include "vmm/console.h"
#include "vmm/disk_conn.h"
#include "vmm/mapper/mapper.h"
#include "vmm/mapping.h"
#include "vmm/pmem_files.h"
#include "vmm/qemu/command_line.h"
#include "vmm/served_disk.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>

#define QMP_SOCKET "qmp.sock"
#define AGENT_SOCKET "agent.sock"
#define FRAMES_SOCKET "frames.sock"
#define CONSOLE_SOCKET "console.sock"
#define DISK_PATH "/machine/peripheral/disk/virtio-backend"

enum { LOAD_TIMEOUT_MS = 60000 };

static_assert((int)MAPPER_FD_PRELOADED_LISTENER == (int)QEMU_FD_MAPPER_LISTENER, "one descriptor");

struct qemu {
    struct vmm vmm;
    struct qmp *qmp;
    struct memory_image *mapped; /* What QEMU maps by itself, until it has done so. */
    struct served_disk disk;     /* Without a disk server, QEMU has these layers open itself. */
    int incoming;                /* The socket for the device state, until that has been sent. */
    /*
     * A duplicate of vmm.agent, which the mapper keeps open while it moves the guest. Otherwise, if
     * the daemon died, QEMU would tell the guest so by writing to a page that is being replaced.
     */
    int agent;
};

/*
 * The descriptors that QEMU inherits. The daemon closes its copies, so that QEMU's death breaks
 * each connection at once.
 */
struct inherited {
    int fds[QEMU_FD_LAYERS + LAYERS_MAX + 1];
    int count;
};

static struct qemu *qemu_of(struct vmm *vmm)
{
    return (struct qemu *)vmm;
}

static bool has_server(const struct qemu *qemu)
{
    return qemu->vmm.disk_server >= 0;
}

static void qemu_release(struct vmm *vmm)
{
    struct qemu *qemu = qemu_of(vmm);

    g_clear_pointer(&qemu->qmp, qmp_free);
    g_clear_pointer(&qemu->mapped, memory_image_unref);
    closep(&qemu->incoming);
    closep(&qemu->agent);
    vmm_clear(vmm);
    g_free(qemu);
}

static int qemu_new(int dir, struct vmm **out, struct error *err)
{
    struct qemu *qemu = g_new0(struct qemu, 1);

    qemu->incoming = qemu->agent = -1;
    qemu->disk.vmm = &qemu->vmm;
    *out = &qemu->vmm;
    return vmm_init(&qemu->vmm, &qemu_ops, dir, err);
}

/*
 * Connects to QEMU's sockets, and returns the console's. They only have to listen, so QEMU need not
 * be running yet.
 */
static int qemu_connect(struct qemu *qemu, struct error *err)
{
    struct vmm *vmm = &qemu->vmm;
    AUTO(closep) int console = socket_connect(vmm->dir, CONSOLE_SOCKET, err);

    vmm->agent = console < 0 ? -1 : socket_connect(vmm->dir, AGENT_SOCKET, err);

    int monitor = vmm->agent < 0 ? -1 : socket_connect(vmm->dir, QMP_SOCKET, err);
    if (monitor < 0)
        return -1;
    qemu->qmp = qmp_new(monitor);
    qemu->agent = fcntl(vmm->agent, F_DUPFD_CLOEXEC, 0);
    return qemu->agent < 0 ? error_sys(err, errno, "copy a descriptor") : take_fd(&console);
}

/* Takes ownership of `stream`. If that is negative, its maker has set the error. */
static int read_console(struct vmm *vmm, int stream, struct error *err)
{
    const struct console_watch watch = { .pidfd = vmm->process.pidfd, .vital = vmm->disk_server };

    vmm->console = stream < 0 ? NULL : console_start(stream, vmm->dir, watch, err);
    return vmm->console ? 0 : -1;
}

static void inherited_close(struct inherited *inherited)
{
    for (int i = QEMU_FD_QMP; i < inherited->count; i++)
        closep(&inherited->fds[i]);
}

/* Takes ownership of `fd`, and returns it. If `fd` is negative, its maker has set the error. */
static int inherit(struct inherited *inherited, int fd)
{
    inherited->fds[inherited->count++] = fd;
    return fd;
}

/* Adds a duplicate of `fd`. If `fd` is -1, QEMU gets /dev/null at that number. */
static int inherit_copy(struct inherited *inherited, int fd, struct error *err)
{
    if (inherit(inherited, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0 && fd >= 0)
        return error_sys(err, errno, "copy a descriptor");
    return 0;
}

static int inherit_state(struct qemu *qemu, struct inherited *inherited, int kernel,
                         struct error *err)
{
    int ends[2];

    if (kernel >= 0)
        return inherit_copy(inherited, kernel, err);
    /* QEMU waits on this socket, and exits if we die before the state has been sent. */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");
    qemu->incoming = ends[0];
    return inherit(inherited, ends[1]);
}

static int inherit_server(struct qemu *qemu, struct inherited *inherited, struct error *err)
{
    int program = disk_conn_program(err);
    int ends[2];

    if (program < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");
    inherit(inherited, ends[0]);
    inherit(inherited, ends[1]);
    if (inherit_copy(inherited, program, err) < 0)
        return -1;
    return inherit(inherited, disk_conn_listen(&qemu->vmm, err));
}

/* Collects the descriptors in the order of the QEMU_FD_ numbers. */
static int inherit_all(struct qemu *qemu, const struct vmm_launch *launch,
                       struct inherited *inherited, struct error *err)
{
    const struct layers *layers = &qemu->disk.layers;
    int dir = qemu->vmm.dir;

    if (inherit(inherited, socket_listen(dir, QMP_SOCKET, err)) < 0 ||
        inherit(inherited, socket_listen(dir, AGENT_SOCKET, err)) < 0 ||
        inherit(inherited, socket_listen(dir, CONSOLE_SOCKET, err)) < 0 ||
        inherit_copy(inherited, memory_image_fd(qemu->mapped), err) < 0 ||
        inherit_state(qemu, inherited, launch->kernel, err) < 0 ||
        inherit_copy(inherited, launch->kernel < 0 ? -1 : launch->initramfs, err) < 0)
        return -1;
    if (launch->image < 0)
        return 0;

    int library = mapping_library(err);
    if (inherit_copy(inherited, launch->image, err) < 0 ||
        inherit(inherited, socket_listen(dir, FRAMES_SOCKET, err)) < 0 ||
        inherit(inherited, socket_listen(dir, MAPPING_SOCKET, err)) < 0 || library < 0 ||
        inherit_copy(inherited, library, err) < 0 ||
        inherit_copy(inherited, vmm_has_modules(launch) ? launch->modules : -1, err) < 0)
        return -1;

    int *pmem = inherited->fds + inherited->count;
    inherited->count += PMEM_COUNT;
    if (pmem_create(&qemu->vmm, launch->machine->pmem_bytes, pmem, err) < 0)
        return -1;
    if (jail_is_on())
        return inherit_server(qemu, inherited, err);
    for (int i = 0; i < layers->count; i++)
        if (inherit(inherited, layers_open(layers, i, false, err)) < 0)
            return -1;
    return inherit(inherited, layers_open(layers, layers->count - 1, true, err));
}

static int launch_process(struct qemu *qemu, const struct vmm_launch *launch, struct error *err)
{
    AUTO(inherited_close) struct inherited inherited = { .count = QEMU_FD_QMP };
    g_autofree char *program = program_find(&qemu_ops.program, err);

    if (!program)
        return -1;
    if (launch->spare_disk_bytes && !mapping_can_preload(program))
        return error_set(err, ERROR_UNSUPPORTED, "%s cannot preload a library", program);
    if (launch->image >= 0 && vmm_begin_disk(&qemu->vmm, launch, &qemu->disk.layers, err) < 0)
        return -1;

    /* QEMU keeps its file open, and the base of a patch has pages that the guest must not see. */
    qemu->mapped = memory_image_base(launch->memory) == launch->memory
                       ? memory_image_ref(launch->memory)
                       : memory_image_new(machine_ram_bytes(launch->machine), err);
    /* The seal makes the preloaded library see to freed pages; see mapper/free_pages.c. */
    if (!qemu->mapped ||
        (qemu->mapped != launch->memory && memory_image_seal(qemu->mapped, err) < 0))
        return -1;
    /* Connect before QEMU starts, so that the guest never sees the host as disconnected. */
    AUTO(closep)
    int console = inherit_all(qemu, launch, &inherited, err) < 0 ? -1 : qemu_connect(qemu, err);
    if (console < 0)
        return -1;

    g_autoptr(GPtrArray) argv =
        qemu_command_line(program, launch, has_server(qemu) ? NULL : &qemu->disk.layers);
    g_autoptr(GPtrArray) files = jail_is_on() ? qemu_own_files(program) : NULL;
    g_autofree char *mapper = g_strdup_printf("/proc/self/fd/%d", QEMU_FD_MAPPER_LIBRARY);
    bool needs_mapper = launch->image >= 0 && (launch->kernel < 0 || vmm_has_pmem(launch->machine));
    const struct jail_spec jail = {
        .files = files ? (const char *const *)files->pdata : NULL,
        .fuse = { .name = has_server(qemu) ? DISK_SERVER_NAME : NULL,
                  .file = QEMU_FD_DISK,
                  .program = QEMU_FD_DISK_SERVER,
                  .listener = QEMU_FD_DISK_LISTENER,
                  .socket = QEMU_FD_DISK_SOCKET },
        .preload = needs_mapper && mapping_can_preload(program) ? mapper : NULL,
    };
    if (vmm_spawn(&qemu->vmm, launch, jail, (const char *const *)argv->pdata, inherited.fds,
                  inherited.count, err) < 0)
        return -1;
    return read_console(&qemu->vmm, take_fd(&console), err);
}

/* QEMU waits for the greeting, so a guest that boots at once cannot come before its layers. */
static int begin_serving(struct qemu *qemu, uint64_t spare_disk_bytes, struct error *err)
{
    int64_t size =
        spare_disk_bytes ? (int64_t)spare_disk_bytes : layers_disk_bytes(qemu->vmm.dir, err);
    struct disk_request greet = { .op = DISK_GREET, .offset = (uint64_t)size };

    if (size >= 0 && (spare_disk_bytes || served_disk_serve(&qemu->disk, err) == 0) &&
        disk_conn_ask(&qemu->vmm, &greet, NULL, 0, err) == 0)
        return 0;
    if (err->errnum == EPIPE)
        err->kind = ERROR_NOT_RUNNING;
    vmm_explain(&qemu->vmm, err);
    return -1;
}

/* Blocks until QEMU has set its machine up. */
static int await_machine(struct qemu *qemu, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *mapped = TAKE(qemu->mapped);

    if (!mapped)
        return 0;
    return qmp_greet(qemu->qmp, err) < 0 ? -1 : mapping_locate(&qemu->vmm, mapped, err);
}

static int await_spare(struct qemu *qemu, struct error *err)
{
    if (await_machine(qemu, err) < 0)
        return -1;
    return qemu->vmm.mapped_at ? 0 : error_set(err, ERROR_UNSUPPORTED, "QEMU preloads no library");
}

static int fill_and_boot(struct qemu *qemu, struct error *err)
{
    if (qmp_greet(qemu->qmp, err) == 0 && pmem_fill(&qemu->vmm, err) == 0 &&
        qmp_do(qemu->qmp, "cont", NULL, err) == 0)
        return 0;
    vmm_explain(&qemu->vmm, err);
    return error_wrap(err, "boot");
}

static struct vmm *qemu_start(const struct vmm_launch *launch, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if (qemu_new(launch->dir, &vmm, err) < 0 || launch_process(qemu_of(vmm), launch, err) < 0 ||
        (has_server(qemu_of(vmm)) &&
         begin_serving(qemu_of(vmm), launch->spare_disk_bytes, err) < 0) ||
        (launch->spare_disk_bytes && await_spare(qemu_of(vmm), err) < 0) ||
        (launch->kernel >= 0 && vmm_has_pmem(launch->machine) &&
         fill_and_boot(qemu_of(vmm), err) < 0))
        return NULL;
    return TAKE(vmm);
}

static int qemu_assign(struct vmm *vmm, struct memory_image *memory, int layers, struct error *err)
{
    struct qemu *qemu = qemu_of(vmm);

    vmm_set_memory(vmm, memory);
    if (!has_server(qemu))
        return chain_put_under(&qemu->disk.layers, layers, qemu->qmp, err);
    return layers_put_under(&qemu->disk.layers, layers, err) < 0
               ? -1
               : served_disk_serve(&qemu->disk, err);
}

static int qemu_resume(struct vmm *vmm, GBytes *devices, struct error *err)
{
    struct qemu *qemu = qemu_of(vmm);
    struct wait wait = wait_for_ms(LOAD_TIMEOUT_MS);

    if (await_machine(qemu, err) < 0 || mapping_begin(vmm, err) < 0 || pmem_fill(vmm, err) < 0)
        return -1;
    qmp_expect(qemu->qmp, "RESUME");
    if (socket_send(qemu->incoming, g_bytes_get_data(devices, NULL), g_bytes_get_size(devices), -1,
                    wait, err) < 0)
        return error_set(err, err->errnum ? ERROR_NOT_RUNNING : err->kind,
                         "QEMU did not take the device state: %s", err->message);
    closep(&qemu->incoming);

    AUTO_JSON *event = qmp_await(qemu->qmp, wait, err);
    return event ? 0 : -1;
}

/*
 * With its default length of one second, a burst rate is only the size of the bucket. QEMU refuses
 * one that is below the rate.
 */
static json_int_t bucket_size(const struct disk_rate *rate)
{
    return rate->per_second && rate->allowance ? rate->per_second + rate->allowance : 0;
}

/* The limit belongs to the device, and so stays when the layers change. */
static int qemu_limit_disk(struct vmm *vmm, const struct disk_limit *limit, struct error *err)
{
    return qmp_do(qemu_of(vmm)->qmp, "block_set_io_throttle",
                  json_pack("{s:s, s:I, s:I, s:I, s:I, s:i, s:i, s:i, s:i}", "id", DISK_PATH, "bps",
                            (json_int_t)limit->bytes.per_second, "bps_max",
                            bucket_size(&limit->bytes), "iops",
                            (json_int_t)limit->operations.per_second, "iops_max",
                            bucket_size(&limit->operations), "bps_rd", 0, "bps_wr", 0, "iops_rd", 0,
                            "iops_wr", 0),
                  err);
}

static int qemu_prepare_capture(struct vmm *vmm, struct error *err)
{
    struct qemu *qemu = qemu_of(vmm);

    return has_server(qemu) ? served_disk_settle(&qemu->disk, err)
                            : chain_compact(&qemu->disk.layers, qemu->qmp, err);
}

/* Returns the anonymous file that QEMU will write the device state to. */
static int offer_state_file(struct qmp *qmp, struct error *err)
{
    AUTO(closep) int file = file_anonymous("device state", NULL, 0, err);

    if (file < 0)
        return -1;

    /* QEMU picks a descriptor from a set by its access mode, and wants a write-only one here. */
    AUTO(closep) int writer = open(io_fd_path(file, NULL).text, O_WRONLY | O_CLOEXEC);
    if (writer < 0)
        return error_sys(err, errno, "open the file for the device state");
    AUTO_JSON *added =
        qmp_query(qmp, "add-fd", json_pack("{s:i}", "fdset-id", QEMU_FDSET_DEVICES), writer, err);
    return added ? take_fd(&file) : -1;
}

static void withdraw_state_file(struct qmp *qmp)
{
    struct error ignored;

    qmp_do(qmp, "remove-fd", json_pack("{s:i}", "fdset-id", QEMU_FDSET_DEVICES), &ignored);
}

/*
 * A migration would write all of a privately mapped memory. Despite its name, this command needs
 * no Xen: it writes a migration stream with everything but the memory.
 */
static int save_devices(struct qmp *qmp, struct error *err)
{
    return qmp_do(qmp, "xen-save-devices-state",
                  json_pack("{s:o, s:b}", "filename",
                            json_sprintf("/dev/fdset/%d", QEMU_FDSET_DEVICES), "live", false),
                  err);
}

/* Adds a layer unless the guest has written nothing to the top one. `added` starts as false. */
static int add_layer_if_needed(struct qemu *qemu, bool *added, struct error *err)
{
    if (has_server(qemu))
        return served_disk_begin_capture(&qemu->disk, err);
    if (*added || qemu->disk.layers.count == 0 || layers_top_is_empty(&qemu->disk.layers))
        return 0;
    *added = true;
    return chain_prepare(&qemu->disk.layers, qemu->qmp, err);
}

/* Links the guest's disk into the folder `to`. The vCPUs must be stopped. */
static int capture_disk(struct qemu *qemu, bool *added, int to, struct error *err)
{
    struct layers *layers = &qemu->disk.layers;

    if (has_server(qemu))
        return served_disk_capture(&qemu->disk, to, err);
    if (add_layer_if_needed(qemu, added, err) < 0 ||
        (*added && chain_switch(layers, qemu->qmp, err) < 0))
        return -1;
    return layers_link(layers, layers->count - 1, to, err);
}

static int capture_stopped(struct qemu *qemu, const struct changed_pages *pages, bool *added,
                           struct vmm_state *state, struct error *err)
{
    struct error later;
    int64_t start_us = clock_monotonic_us();
    int result = 0;

    if (qmp_do(qemu->qmp, "stop", NULL, err) < 0 ||
        capture_disk(qemu, added, state->layers, err) < 0 || save_devices(qemu->qmp, err) < 0 ||
        mapping_capture(&qemu->vmm, pages, state, qemu->agent, err) < 0)
        result = -1;
    if (qmp_do(qemu->qmp, "cont", NULL, result < 0 ? &later : err) < 0)
        result = -1;
    state->stopped_ms = clock_ms_since(start_us);
    return result;
}

static int qemu_capture(struct vmm *vmm, struct vmm_state *state, struct error *err)
{
    struct qemu *qemu = qemu_of(vmm);
    AUTO(changed_pages_close) struct changed_pages pages = CHANGED_PAGES_NONE;
    bool added = false;
    struct error ignored;

    if (changed_pages_open(&pages, vmm, err) < 0)
        return -1;
    AUTO(closep) int file = offer_state_file(qemu->qmp, err);
    if (file < 0)
        return -1;

    bool failed = add_layer_if_needed(qemu, &added, err) < 0 ||
                  capture_stopped(qemu, &pages, &added, state, err) < 0;
    withdraw_state_file(qemu->qmp);
    served_disk_end_capture(&qemu->disk);
    if (failed) {
        if (added)
            chain_recover(&qemu->disk.layers, qemu->qmp, &ignored);
        return -1;
    }
    if (added)
        chain_drop_descriptors(&qemu->disk.layers, qemu->qmp);
    state->devices = file_read_fd(file, "the device state", VMM_DEVICES_MAX_BYTES, err);
    return state->devices ? 0 : -1;
}

static int qemu_proceed(struct vmm *vmm, struct error *err)
{
    return qmp_do(qemu_of(vmm)->qmp, "cont", NULL, err);
}

/* "stop" also flushes the disk, but reports no failure. */
static GBytes *qemu_halt(struct vmm *vmm, struct error *err)
{
    struct qmp *qmp = qemu_of(vmm)->qmp;
    AUTO(closep) int file = offer_state_file(qmp, err);

    if (file < 0)
        return NULL;

    bool saved = qmp_do(qmp, "stop", NULL, err) == 0 && save_devices(qmp, err) == 0 &&
                 (!has_server(qemu_of(vmm)) || served_disk_flush(&qemu_of(vmm)->disk, err) == 0);
    withdraw_state_file(qmp);
    return saved ? file_read_fd(file, "the device state", VMM_DEVICES_MAX_BYTES, err) : NULL;
}

static const char *qemu_disk_method(int dir)
{
    (void)dir;
    return "a fork shares its parent's disk layers, and copies none";
}

static int qemu_open_frames(int dir, int pidfd, struct error *err)
{
    (void)pidfd;
    return socket_connect(dir, FRAMES_SOCKET, err);
}

static struct vmm *qemu_adopt(int dir, struct error *err)
{
    AUTO(vmm_destroyp) struct vmm *vmm = NULL;

    if (qemu_new(dir, &vmm, err) < 0)
        return NULL;

    struct qemu *qemu = qemu_of(vmm);
    if (vmm_find(vmm, err) < 0 || disk_conn_adopt(vmm, err) < 0 ||
        mapping_adopt(vmm, QEMU_FD_MEMORY, err) < 0 ||
        read_console(vmm, qemu_connect(qemu, err), err) < 0 ||
        served_disk_adopt(&qemu->disk, err) < 0 || qmp_do(qemu->qmp, "cont", NULL, err) < 0 ||
        (!has_server(qemu) && chain_recover(&qemu->disk.layers, qemu->qmp, err) < 0))
        return NULL;
    withdraw_state_file(qemu->qmp);
    return TAKE(vmm);
}

static bool has_mapper(void)
{
    struct error ignored;
    g_autofree char *program = program_find(&qemu_ops.program, &ignored);

    return program && mapping_can_preload(program);
}

const struct vmm_ops qemu_ops = {
    .name = "qemu",
    .program = { .title = "QEMU",
                 .command = "qemu-system-x86_64",
                 .variable = "RAMET_QEMU",
                 .where_to_get = "install it with: sudo apt install qemu-system-x86",
                 .before_version = "version ",
                 .oldest = { 7, 2, 0 } },
    .max_cpus = VMM_MAX_CPUS,
    .has_mapper = has_mapper,
    .modules = (const char *const[]){ "virtio_pci", "virtio_console", NULL },
    .disk_method = qemu_disk_method,
    .start = qemu_start,
    .assign = qemu_assign,
    .resume = qemu_resume,
    .limit_disk = qemu_limit_disk,
    .prepare_capture = qemu_prepare_capture,
    .capture = qemu_capture,
    .halt = qemu_halt,
    .proceed = qemu_proceed,
    .open_frames = qemu_open_frames,
    .adopt = qemu_adopt,
    .release = qemu_release,
};
