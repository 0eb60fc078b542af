#include "vmm/vmm.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"
#include "proto/protocol.h"
#include "vmm/console.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#define PROCESS_FILE "vmm.pid"
#define JAIL_FILE "vmm.jail"
#define VERSION_FILE "vmm.snapshot-version"
#define LOG_FILE "vmm.log"

enum { EXCERPT_BYTES = 600, PROCESS_TEXT_BYTES = 128, EXIT_GRACE_MS = 2000 };

int vmm_init(struct vmm *vmm, const struct vmm_ops *ops, int dir, struct error *err)
{
    *vmm = (struct vmm){ .ops = ops,
                         .process = PROCESS_NONE,
                         .patched = g_array_new(FALSE, FALSE, sizeof(struct memory_run)),
                         .pmem = PMEM_BACKING_NONE,
                         .disk_server = -1,
                         .agent = -1 };
    vmm->dir = dir_open(dir, ".", err);
    return vmm->dir < 0 ? -1 : 0;
}

void vmm_set_meter(struct vmm *vmm, struct meter *meter)
{
    vmm->meter = meter;
    meter_attach(meter, &(struct metered_vmm){ vmm->process, vmm->mapped_at, vmm->memory });
}

static void drop_meter(struct vmm *vmm)
{
    if (vmm->meter)
        meter_detach(TAKE(vmm->meter), vmm->process.pid);
}

void vmm_clear(struct vmm *vmm)
{
    drop_meter(vmm);
    g_clear_pointer(&vmm->console, console_stop);
    g_clear_pointer(&vmm->memory, memory_image_unref);
    g_clear_pointer(&vmm->patch, memory_image_unref);
    g_clear_pointer(&vmm->patched, g_array_unref);
    pmem_backing_clear(&vmm->pmem);
    closep(&vmm->disk_server);
    closep(&vmm->process.pidfd);
    closep(&vmm->agent);
    closep(&vmm->dir);
}

void vmm_destroy(struct vmm *vmm)
{
    drop_meter(vmm);
    process_kill_group(&vmm->process);
    jail_release(vmm->dir);
    vmm->ops->release(vmm);
}

int vmm_begin_disk(const struct vmm *vmm, const struct vmm_launch *launch, struct layers *layers,
                   struct error *err)
{
    if (!launch->spare_disk_bytes)
        return layers_branch(layers, launch->layers, vmm->dir, err);
    if (layers_begin(layers, vmm->dir, launch->spare_disk_bytes, err) < 0)
        return -1;

    /* A sandbox's layers are synced before it runs, which then has less to do. */
    AUTO(closep) int top = layers_open(layers, 0, false, err);
    if (top >= 0)
        fdatasync(top);
    return top < 0 ? -1 : 0;
}

/* The binary may be replaced while the VMM runs, so a later daemon cannot ask it. */
static int note_snapshot_version(struct vmm *vmm, const char *binary, struct error *err)
{
    vmm->snapshot_version = program_snapshot_version(&vmm->ops->program, binary);

    AUTO_JSON *text = snapshot_version_to_json(vmm->snapshot_version);
    return text ? file_write(vmm->dir, VERSION_FILE, json_string_value(text),
                             json_string_length(text), false, err)
                : 0;
}

int vmm_open_log(const struct vmm *vmm, struct error *err)
{
    return bounded_log_open(vmm->dir, LOG_FILE, err);
}

int vmm_spawn(struct vmm *vmm, const struct vmm_launch *launch, struct jail_spec jail,
              const char *const *argv, int *fds, int fd_count, struct error *err)
{
    const struct machine *machine = launch->machine;
    AUTO(closep) int log = vmm_open_log(vmm, err);
    const struct process_spec spec = {
        .path = argv[0],
        .argv = argv,
        .fds = fds,
        .fd_count = fd_count,
        .cwd = vmm->dir,
        .outlive = launch->outlive,
        .traceable = launch->outlive,
        .blocks_termination = launch->outlive,
    };
    char text[PROCESS_TEXT_BYTES];

    if (machine->hardware < VMM_HARDWARE_OLDEST || machine->hardware > VMM_HARDWARE_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it needs virtual hardware version %d, which is %s than versions %d to "
                         "%d, which this ramet runs",
                         machine->hardware,
                         machine->hardware < VMM_HARDWARE_OLDEST ? "older" : "newer",
                         VMM_HARDWARE_OLDEST, VMM_HARDWARE_VERSION);
    fds[0] = -1;
    fds[1] = fds[2] = log;
    jail.kvm = machine->accel == ACCEL_KVM;
    jail.cpus = machine->cpus;
    jail.memory_bytes = machine_ram_bytes(machine);
    vmm_set_memory(vmm, launch->memory);
    pmem_set(&vmm->pmem, launch->pmem);
    if (log < 0 || note_snapshot_version(vmm, argv[0], err) < 0 ||
        jail_spawn(&jail, &spec, &vmm->process, &vmm->jail, err) < 0 ||
        process_save(&vmm->process, text, sizeof(text), err) < 0 ||
        file_write(vmm->dir, PROCESS_FILE, text, strlen(text), false, err) < 0)
        return -1;
    g_snprintf(text, sizeof(text), "%u", vmm->jail);
    return file_write(vmm->dir, JAIL_FILE, text, strlen(text), false, err);
}

static int find_process(int dir, struct process *out, struct error *err)
{
    char text[PROCESS_TEXT_BYTES];

    io_read_text(dir, PROCESS_FILE, text, sizeof(text));
    if (process_adopt(text, out, err) < 0)
        return error_set(err, ERROR_NOT_RUNNING, "its VMM ended while no daemon was running");
    return 0;
}

int vmm_open_descriptor(const struct vmm *vmm, int number, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", vmm->process.pid, number);

    return file_open(AT_FDCWD, path, err);
}

struct snapshot_version vmm_snapshot_version(int dir)
{
    char text[32];

    io_read_text(dir, VERSION_FILE, text, sizeof(text));
    return snapshot_version_parse(text);
}

/*
 * Release 0.1.0 noted no snapshot version, so the binary is recognised by its size. The VMM's own
 * file is never run, because a VMM that a guest has taken over can execute any file.
 */
static void recognise_binary(struct vmm *vmm)
{
    g_autofree char *running = g_strdup_printf("/proc/%d/exe", vmm->process.pid);
    struct error ignored;
    struct stat status;
    g_autofree char *binary = stat(running, &status) < 0
                                  ? NULL
                                  : program_find_by_size(&vmm->ops->program, status.st_size);

    if (binary)
        note_snapshot_version(vmm, binary, &ignored);
}

int vmm_find(struct vmm *vmm, struct error *err)
{
    char mechanisms[16];

    if (find_process(vmm->dir, &vmm->process, err) < 0)
        return -1;
    io_read_text(vmm->dir, JAIL_FILE, mechanisms, sizeof(mechanisms));
    vmm->jail = (uint32_t)strtoul(mechanisms, NULL, 10);
    vmm->snapshot_version = vmm_snapshot_version(vmm->dir);
    if (!vmm->snapshot_version.major && vmm->ops->program.older_variable)
        recognise_binary(vmm);
    return 0;
}

void vmm_set_memory(struct vmm *vmm, struct memory_image *image)
{
    struct memory_image *old = vmm->memory;

    vmm->memory = memory_image_ref(memory_image_base(image));
    vmm->patch = image == vmm->memory ? NULL : memory_image_ref(image);
    g_array_set_size(vmm->patched, 0);
    memory_image_unrefp(&old);
    if (vmm->meter)
        vmm_set_meter(vmm, vmm->meter);
}

void vmm_reap(int dir)
{
    struct process process;
    struct error ignored;
    char text[PROCESS_TEXT_BYTES];

    /* A daemon can die between the start of a VMM and the writing of its pid. */
    if (io_read_text(dir, PROCESS_FILE, text, sizeof(text)) <= 0)
        process_kill_writers(dir, LOG_FILE);
    else if (process_adopt(text, &process, &ignored) == 0)
        process_kill_group(&process);
    jail_release(dir);
}

char *vmm_console_text(int dir)
{
    return bounded_log_text(dir, CONSOLE_FILE);
}

char *vmm_log_text(int dir)
{
    return bounded_log_text(dir, LOG_FILE);
}

void vmm_trim_log(int dir)
{
    struct error ignored;
    AUTO(closep) int log = bounded_log_open(dir, LOG_FILE, &ignored);

    if (log >= 0)
        bounded_log_trim(log);
}

/* Returns the rest of the line after the last `marker` in `text`, or NULL. */
static char *line_after(const char *text, const char *marker)
{
    const char *found = g_strrstr(text, marker);

    if (!found)
        return NULL;
    found += strlen(marker);
    return g_strndup(found, MIN(strcspn(found, "\n"), EXCERPT_BYTES));
}

bool vmm_explain_exit(struct vmm *vmm, int wait_ms, struct error *err)
{
    char how[64];

    if (vmm->process.pidfd < 0 || !process_ended(&vmm->process, wait_ms, how, sizeof(how)))
        return false;
    g_clear_pointer(&vmm->console, console_stop);

    g_autofree char *console = vmm_console_text(vmm->dir);
    g_autofree char *log = g_strstrip(vmm_log_text(vmm->dir));
    g_autofree char *panic = line_after(console, "Kernel panic - not syncing: ");
    g_autofree char *fatal = line_after(console, AGENT_FATAL);
    const char *log_tail = log + strlen(log) - MIN(strlen(log), EXCERPT_BYTES);
    bool powered_off = strstr(console, CONSOLE_POWER_DOWN) || strstr(console, CONSOLE_HALT);

    /* A reset ends the VMM. Only the daemon that started the VMM can learn its exit status. */
    vmm->rebooted = !panic && !fatal && !powered_off &&
                    (strstr(console, CONSOLE_RESTART) || strstr(console, CONSOLE_RESET) ||
                     (!*log && strcmp(how, "exited with status 0") == 0));
    if (panic)
        error_set(err, ERROR_INTERNAL, "the guest's kernel panicked: %s", panic);
    else if (fatal)
        error_set(err, ERROR_INTERNAL, "the guest's agent gave up: %s", fatal);
    else if (powered_off)
        error_set(err, ERROR_INTERNAL, "the guest powered off");
    else if (vmm->rebooted)
        error_set(err, ERROR_INTERNAL, "the guest rebooted");
    else
        error_set(err, ERROR_INTERNAL, "%s %s%s%s", vmm->ops->name, how, *log ? ": " : "",
                  log_tail);
    return true;
}

void vmm_explain(struct vmm *vmm, struct error *err)
{
    /* A dying process closes its sockets just before it can be seen to have ended. */
    vmm_explain_exit(vmm, err->kind == ERROR_NOT_RUNNING ? EXIT_GRACE_MS : 0, err);
}

/* Linux has a `struct page` of 64 bytes for each page, and allocates them for 128 MiB at once. */
uint64_t machine_ram_bytes(const struct machine *machine)
{
    uint64_t bytes = machine->memory_bytes;

    for (int i = 0; i < PMEM_COUNT; i++)
        bytes += roundup(machine->pmem_bytes[i], 128 * MIB) / MEMORY_PAGE_BYTES * 64;
    return bytes;
}
