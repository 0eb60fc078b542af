#include "guest/agent/command.h"

#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/generators/threads.h"
#include "guest/agent/init.h"
#include "guest/agent/spawn.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <termios.h>

enum {
    /* Limits on what is remembered of finished commands, by whether their output was delivered. */
    KEEP_UNDELIVERED = 256,
    KEEP_DELIVERED = 32,
    KEEP_LOG_BYTES = 16 * 1024 * 1024,
    KEEP_DELIVERED_LOG_MS = 30 * 1000, /* for a client that lost the end of the output */

    TERMINAL_BUFFER_BYTES = 128 * 1024, /* more than the kernel buffers for a terminal */
    PIPE_BYTES = 256 * 1024,
    KILL_RECHECK_MS = 50,
    POLL_MAX_MS = 3600 * 1000,
};

/* The order of a command's descriptors in the poll set. */
enum { SLOT_STDIN = STREAM_COUNT, SLOT_FAILURE };

void command_close_streams(struct command *command)
{
    closep(&command->stdin_fd);
    writer_clear(&command->stdin_pending);
    for (int i = 0; i < STREAM_COUNT; i++)
        closep(&command->outputs[i].fd);
}

static void command_free(struct command *command)
{
    command_close_streams(command);
    closep(&command->failure_fd);
    for (int i = 0; i < STREAM_COUNT; i++)
        output_drop_log(&command->outputs[i]);
    if (command->cgroup)
        cgroup_remove(command->cgroup);
    writer_clear(&command->listing);
    writer_clear(&command->note);
    free(command->failure);
    free(command);
}
DEFINE_CLEANUP(struct command *, command_free)

static bool is_live(const struct command *command)
{
    return !(command->end & END_EXITED) || command->cgroup || command->failure_fd >= 0 ||
           command->outputs[STREAM_STDOUT].fd >= 0 || command->outputs[STREAM_STDERR].fd >= 0;
}

static int open_pipe(int *ours, int *theirs, bool we_write)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static void spawn_close(struct spawn *spawn)
{
    closep(&spawn->cgroup);
    closep(&spawn->failure);
    for (int i = 0; i < 3; i++)
        closep(&spawn->stdio[i]);
}

static int open_pipes(struct command *command, struct spawn *spawn, struct error *err)
{
    if (((command->flags & START_STDIN) && open_pipe(&command->stdin_fd, &spawn->stdio[0], true)) ||
        open_pipe(&command->outputs[STREAM_STDOUT].fd, &spawn->stdio[1], false) ||
        open_pipe(&command->outputs[STREAM_STDERR].fd, &spawn->stdio[2], false))
        return error_sys(err, errno, "create a pipe in the guest");

    /* Larger pipes mean fewer context switches for bulk data. A failure here is harmless. */
    fcntl(spawn->stdio[0], F_SETPIPE_SZ, PIPE_BYTES);
    fcntl(spawn->stdio[1], F_SETPIPE_SZ, PIPE_BYTES);
    return 0;
}

static int terminal_resize(int master, uint32_t columns, uint32_t rows, struct error *err)
{
    const struct winsize size = { .ws_col = (uint16_t)columns, .ws_row = (uint16_t)rows };

    return ioctl(master, TIOCSWINSZ, &size) < 0 ? error_sys(err, errno, "resize the terminal") : 0;
}

/* Returns the non-blocking master. The caller closes `*slave`, also after a failure. */
static int terminal_open(uint32_t columns, uint32_t rows, int *slave, struct error *err)
{
    AUTO(closep) int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    struct termios modes;

    if (master < 0 || unlockpt(master) < 0 ||
        (*slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(*slave, &modes) < 0)
        return error_sys(err, errno, "open a terminal in the guest");
    modes.c_iflag |= IUTF8;
    tcsetattr(*slave, TCSANOW, &modes);
    return terminal_resize(master, columns, rows, err) < 0 ? -1 : take_fd(&master);
}

static int open_terminal(struct command *command, const struct command_request *request,
                         struct spawn *spawn, struct error *err)
{
    int master = terminal_open(request->columns, request->rows, &spawn->stdio[0], err);

    if (master < 0)
        return -1;
    command->outputs[STREAM_STDOUT].fd = master;
    if ((command->stdin_fd = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (spawn->stdio[1] = fcntl(spawn->stdio[0], F_DUPFD_CLOEXEC, 0)) < 0 ||
        (spawn->stdio[2] = fcntl(spawn->stdio[0], F_DUPFD_CLOEXEC, 0)) < 0)
        return error_sys(err, errno, "open a terminal in the guest");
    return 0;
}

static int launch(struct command *command, const struct command_request *request, struct error *err)
{
    AUTO(spawn_close)
    struct spawn spawn = {
        .argv = request->argv,
        .environment = request->environment,
        .user = request->user,
        .cwd = request->cwd,
        .helper = command->flags & START_HELPER,
        .terminal = command->flags & START_TERMINAL,
        .cgroup = cgroup_create(command->cgroup, err),
        .stdio = { -1, -1, -1 },
        .failure = -1,
    };

    if (spawn.cgroup < 0 || (spawn.terminal ? open_terminal(command, request, &spawn, err)
                                            : open_pipes(command, &spawn, err)) < 0)
        return -1;
    if (open_pipe(&command->failure_fd, &spawn.failure, false) < 0)
        return error_sys(err, errno, "create a pipe in the guest");
    command->pid = spawn_process(&spawn, err);
    return command->pid < 0 ? -1 : 0;
}

struct command *commands_start(struct commands *commands, const struct command_request *request,
                               struct error *err)
{
    size_t live = 0;

    for (const struct command *other = commands->first; other; other = other->next)
        live += is_live(other);
    if (live >= COMMANDS_MAX_LIVE) {
        error_set(err, ERROR_LIMIT, "%d commands are running in this sandbox, which is the limit",
                  COMMANDS_MAX_LIVE);
        return NULL;
    }

    AUTO(command_freep) struct command *command = malloc(sizeof(*command));
    if (!command) {
        error_sys(err, ENOMEM, "start a command in the guest");
        return NULL;
    }
    *command = (struct command){
        .next = commands->first,
        .key = request->key,
        .cgroup = request->beside_workload ? ++commands->last_cgroup_beside | CGROUP_BESIDE_WORKLOAD
                                           : ++commands->last_cgroup,
        .readers = { .all[0].key = request->reader_key, .count = request->reader_key != 0 },
        .deadline_ms =
            request->timeout_ms ? clock_monotonic_ms() + (int64_t)request->timeout_ms : 0,
        .flags = request->flags,
        .failure_fd = -1,
        .stdin_fd = -1,
        .outputs = { { .fd = -1 }, { .fd = -1 } },
    };
    if (launch(command, request, err) < 0)
        return NULL;

    command->inner_pid = init_inner_pid(command->pid);
    put_u32(&command->listing, (uint32_t)command->inner_pid);
    put_text(&command->listing, request->cwd);
    put_texts(&command->listing, request->argv);
    put_text(&command->note, request->tag);
    put_texts(&command->note, request->shown_environment);
    commands->first = command;
    return TAKE(command);
}

void commands_prepare_next(const struct commands *commands)
{
    struct error ignored; /* the command's start tries again */
    int cgroup = cgroup_create(commands->last_cgroup + 1, &ignored);

    closep(&cgroup);
}

struct command *commands_find(const struct commands *commands, uint64_t key)
{
    struct command *command = commands->first;

    while (command && command->key != key)
        command = command->next;
    return command;
}

void command_kill(struct command *command)
{
    if (command->cgroup)
        cgroup_kill(command->cgroup);
    /* The process may have left its cgroup. Its pid cannot be reused until it is reaped. */
    if (!(command->end & END_EXITED))
        kill(-command->pid, SIGKILL);
    command->killed = true;
}

void command_flush_stdin(struct command *command)
{
    struct writer *pending = &command->stdin_pending;
    ssize_t count = pending->size ? write(command->stdin_fd, pending->data, pending->size) : 0;
    bool broken = count < 0 && errno != EAGAIN;

    if (count > 0)
        writer_consume(pending, (size_t)count);
    if (broken || (pending->size == 0 && command->stdin_closing)) {
        writer_clear(pending);
        closep(&command->stdin_fd);
    }
}

int command_resize_terminal(const struct command *command, uint32_t columns, uint32_t rows,
                            struct error *err)
{
    return terminal_resize(command->stdin_fd, columns, rows, err);
}

void commands_abandon(struct commands *commands)
{
    for (struct command *command = commands->first; command; command = command->next) {
        command->readers.count = 0;
        if (command->cgroup & CGROUP_BESIDE_WORKLOAD)
            command_kill(command);
        if ((command->flags & (START_HELPER | START_LASTING)) == START_HELPER) {
            command_close_streams(command);
            command->delivered_ms = clock_monotonic_ms();
        }
    }
}

/* The time limit still applies after the exit, while a reader waits for the pipes to close. */
static bool deadline_applies(const struct command *command)
{
    return command->deadline_ms && !command->killed &&
           (!(command->end & END_EXITED) ||
            (command->readers.count && command->cgroup && !command->delivered_ms));
}

/*
 * A terminal closes once its command has exited and the output is read, even if another process
 * still has it open.
 */
static bool terminal_is_draining(const struct command *command)
{
    const struct output *output = &command->outputs[STREAM_STDOUT];

    return (command->flags & START_TERMINAL) && (command->end & END_EXITED) && output->fd >= 0 &&
           output_has_room(output, command->readers.count);
}

static void drain_terminal(struct command *command)
{
    struct output *output = &command->outputs[STREAM_STDOUT];
    uint64_t before = output->total;

    output_fill(output, command->readers.count);
    if (output->total == before || output->total > output->end_mark + TERMINAL_BUFFER_BYTES)
        closep(&output->fd);
}

static void shorten(int *timeout_ms, int64_t ms)
{
    ms = MIN(MAX(ms, 0), POLL_MAX_MS);
    if (*timeout_ms < 0 || ms < *timeout_ms)
        *timeout_ms = (int)ms;
}

size_t commands_fill_poll(const struct commands *commands, struct pollfd *fds, int *timeout_ms)
{
    struct pollfd *slots = fds;

    for (const struct command *command = commands->first; command; command = command->next) {
        if (!is_live(command))
            continue;
        for (int i = 0; i < STREAM_COUNT; i++) {
            const struct output *output = &command->outputs[i];
            slots[i] = (struct pollfd){
                .fd = output_has_room(output, command->readers.count) ? output->fd : -1,
                .events = POLLIN,
            };
        }
        slots[SLOT_STDIN] = (struct pollfd){
            .fd = command->stdin_pending.size ? command->stdin_fd : -1,
            .events = POLLOUT,
        };
        slots[SLOT_FAILURE] = (struct pollfd){ .fd = command->failure_fd, .events = POLLIN };
        slots += COMMAND_POLL_FDS;

        if (deadline_applies(command))
            shorten(timeout_ms, command->deadline_ms - clock_monotonic_ms());
        if (command->killed && command->cgroup)
            shorten(timeout_ms, KILL_RECHECK_MS);
        if (terminal_is_draining(command))
            shorten(timeout_ms, 0);
    }
    return (size_t)(slots - fds);
}

static void collect_failure(struct command *command)
{
    struct error *failure = malloc(sizeof(*failure));

    if (failure && read(command->failure_fd, failure, sizeof(*failure)) == sizeof(*failure))
        command->failure = TAKE(failure);
    free(failure);
    closep(&command->failure_fd);
}

static void reap(struct commands *commands)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct command *command = commands->first;

        /* A freeze or a scan gave up waiting for this thread to stop, and the agent still traces
         * it. */
        if (WIFSTOPPED(status)) {
            thread_resume(pid);
            continue;
        }
        init_note_exit(pid, status);
        while (command && (command->pid != pid || (command->end & END_EXITED)))
            command = command->next;
        if (!command)
            continue; /* an orphan, which process 1 inherits */
        command->status = status;
        command->end |= END_EXITED;
        if (status != 0 && cgroup_saw_oom_kill(command->cgroup))
            command->end |= END_OOM_KILLED;
        for (int i = 0; i < STREAM_COUNT; i++)
            output_mark_end(&command->outputs[i]);
        closep(&command->stdin_fd);
        writer_clear(&command->stdin_pending);
    }
}

static bool log_has_lapsed(const struct command *command, int64_t now_ms)
{
    return command->delivered_ms && ((command->flags & START_HELPER) ||
                                     now_ms - command->delivered_ms > KEEP_DELIVERED_LOG_MS);
}

/* Bounds the memory of finished commands, by dropping first their output and later their status. */
static void forget_old(struct commands *commands)
{
    int64_t now_ms = clock_monotonic_ms();
    size_t counts[2] = { 0, 0 };
    uint64_t log_bytes[2] = { 0, 0 };

    for (struct command **place = &commands->first; *place;) {
        struct command *command = *place;
        bool delivered = command->delivered_ms;

        if (!is_live(command) && !command->readers.count) {
            if (++counts[delivered] > (delivered ? KEEP_DELIVERED : KEEP_UNDELIVERED)) {
                *place = command->next;
                command_free(command);
                continue;
            }
            writer_clear(&command->listing);
            writer_clear(&command->note);
            for (int i = 0; i < STREAM_COUNT; i++) {
                log_bytes[delivered] += command->outputs[i].total - command->outputs[i].oldest;
                if (log_has_lapsed(command, now_ms) || log_bytes[delivered] > KEEP_LOG_BYTES)
                    output_drop_log(&command->outputs[i]);
            }
        }
        place = &command->next;
    }
}

/* Returns false while the command or any of its descendants is left. */
static bool remove_cgroup(struct command *command)
{
    if (!command->cgroup || !(command->end & END_EXITED) || !cgroup_remove(command->cgroup))
        return false;
    command->cgroup = 0;
    return true;
}

void commands_service(struct commands *commands, const struct pollfd *fds, bool child_exited)
{
    for (struct command *command = commands->first; command; command = command->next) {
        if (!is_live(command))
            continue;
        for (int i = 0; i < STREAM_COUNT; i++) {
            if (fds[i].revents & POLLIN)
                output_fill(&command->outputs[i], command->readers.count);
            else if (fds[i].revents)
                closep(&command->outputs[i].fd);
        }
        if (fds[SLOT_STDIN].revents)
            command_flush_stdin(command);
        if (fds[SLOT_FAILURE].revents)
            collect_failure(command);
        fds += COMMAND_POLL_FDS;
    }

    if (child_exited)
        reap(commands);
    commands->has_exits |= child_exited;
    for (struct command *command = commands->first; command; command = command->next) {
        if (terminal_is_draining(command))
            drain_terminal(command);
        if (deadline_applies(command) && clock_monotonic_ms() >= command->deadline_ms &&
            !remove_cgroup(command)) {
            command->end |= END_TIMED_OUT;
            command_kill(command);
        }
    }
    forget_old(commands);
}

bool commands_tidy(struct commands *commands)
{
    bool removed = false;

    for (struct command *command = commands->first; command; command = command->next)
        if ((commands->has_exits || command->killed) && remove_cgroup(command))
            removed = true;
    commands->has_exits = false;
    if (removed)
        forget_old(commands);
    return removed;
}
