#include "guest/agent/command_ops.h"

#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

static void read_details(struct reader *args, struct command_request *request)
{
    size_t count = 0;

    request->columns = get_u32(args);
    request->rows = get_u32(args);
    request->tag = get_text(args);
    size_t shown = get_u32(args);
    while (request->environment[count])
        count++;
    request->shown_environment = request->environment + count - MIN(shown, count);
}

int command_ops_start(struct commands *commands, struct reader *args, struct writer *reply,
                      struct error *err)
{
    struct command_request request = { 0 };

    request.key = get_u64(args);
    request.flags = get_u32(args);
    request.timeout_ms = get_u64(args);
    request.reader_key = get_u64(args);
    request.user = get_text(args);
    request.cwd = get_text(args);
    AUTO(freep) const char **argv = get_texts(args);
    AUTO(freep) const char **environment = get_texts(args);
    request.argv = argv;
    request.environment = environment;
    read_details(args, &request);
    if (reader_check(args, err) < 0)
        return -1;
    if (!argv[0])
        return error_set(err, ERROR_INVALID, "the command is empty");

    struct command *command = commands_find(commands, request.key);
    if (!command && !(command = commands_start(commands, &request, err)))
        return -1;
    if (command->failure_fd >= 0)
        return OP_WAITS;
    if (command->failure) {
        command->readers.count = 0;
        command->delivered_ms = clock_monotonic_ms();
        *err = *command->failure;
        return -1;
    }
    put_u32(reply, (uint32_t)command->inner_pid);
    return 0;
}

int command_ops_list(const struct commands *commands, struct writer *reply, struct error *err)
{
    for (const struct command *command = commands->first; command; command = command->next)
        if (!(command->end & END_EXITED) && !(command->flags & START_HELPER))
            put_raw(reply, command->listing.data, command->listing.size);
    if (reply->size > FRAME_MAX_PAYLOAD)
        return error_set(err, ERROR_LIMIT, "the list of commands is over %d bytes",
                         FRAME_MAX_PAYLOAD);
    return 0;
}

static int op_read(struct command *command, struct reader *args, struct writer *reply,
                   struct error *err)
{
    uint32_t flags = get_u32(args);
    uint64_t reader_key = get_u64(args);
    uint64_t offsets[STREAM_COUNT];
    /* The end of a killed command is not reported while any of its descendants is left. */
    bool ended = (command->end & END_EXITED) && !(command->killed && command->cgroup);
    bool until_eof = (command->flags & START_TERMINAL) ||
                     ((flags & READ_UNTIL_EOF) && !command->killed && WIFEXITED(command->status));
    bool has_new_output = false;

    for (int i = 0; i < STREAM_COUNT; i++)
        offsets[i] = get_u64(args);
    size_t most = get_u32(args);
    if (reader_check(args, err) < 0)
        return -1;
    /* An unregistered reader that does not wait only peeks, and so does not set the pace. */
    if (reader_key || !(flags & READ_NO_WAIT))
        readers_advance(&command->readers, reader_key, offsets, command->outputs);

    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct output *output = &command->outputs[i];
        uint64_t next = output_put(output, offsets[i], MIN(most, PROTOCOL_CHUNK_BYTES), reply);
        bool at_eof = output->fd < 0 && next == output->total;

        has_new_output = has_new_output || next != offsets[i];
        ended = ended && (at_eof || (!until_eof && next >= output->end_mark));
    }
    put_u32(reply, ended ? command->end : 0);
    put_u32(reply, (uint32_t)command->status);
    put_u32(reply, command->flags);
    return has_new_output || ended || (flags & READ_NO_WAIT) ? 0 : OP_WAITS;
}

static int op_release(struct command *command, struct reader *args, struct error *err)
{
    uint64_t reader_key = get_u64(args);
    uint32_t flags = get_u32(args);

    if (reader_check(args, err) < 0)
        return -1;
    readers_release(&command->readers, reader_key, command->outputs);
    if (flags & RELEASE_KILL)
        command_kill(command);
    if (flags & RELEASE_HANG_UP)
        command_close_streams(command);
    if (flags & RELEASE_DELIVERED)
        command->delivered_ms = clock_monotonic_ms();
    return 0;
}

static int op_write(struct command *command, struct reader *args, struct error *err)
{
    size_t size;
    const uint8_t *data = get_bytes(args, &size);

    if (reader_check(args, err) < 0)
        return -1;
    if (command->stdin_fd < 0 || command->stdin_closing)
        return error_set(err, ERROR_CONFLICT, "the standard input of process %d is closed",
                         command->inner_pid);
    if (command->stdin_pending.size > 0)
        return OP_WAITS;
    put_raw(&command->stdin_pending, data, size);
    command_flush_stdin(command);
    return 0;
}

static int op_signal(struct command *command, struct reader *args, struct error *err)
{
    int signal = (int)get_u32(args);
    bool tree = get_u8(args);
    bool exited = command->end & END_EXITED;

    if (reader_check(args, err) < 0)
        return -1;
    if (exited && !(tree && command->cgroup))
        return error_set(err, ERROR_NOT_FOUND, "process %d has already ended", command->inner_pid);
    if (tree && signal == SIGKILL)
        command_kill(command);
    else if ((tree ? cgroup_signal(command->cgroup, signal) : kill(command->pid, signal)) < 0)
        return error_sys(err, errno, "send signal %d to process %d", signal, command->inner_pid);
    return 0;
}

static int op_close_stdin(struct command *command, struct error *err)
{
    if (command->flags & START_TERMINAL)
        return error_set(err, ERROR_INVALID,
                         "process %d has a terminal, whose input cannot be "
                         "closed; send Ctrl-D, which is the byte 4",
                         command->inner_pid);
    command->stdin_closing = true;
    command_flush_stdin(command);
    return 0;
}

static int op_resize(const struct command *command, struct reader *args, struct error *err)
{
    uint32_t columns = get_u32(args);
    uint32_t rows = get_u32(args);

    if (reader_check(args, err) < 0)
        return -1;
    if (!(command->flags & START_TERMINAL))
        return error_set(err, ERROR_INVALID, "process %d has no terminal", command->inner_pid);
    if (command->stdin_fd < 0)
        return error_set(err, ERROR_NOT_FOUND, "process %d has already ended", command->inner_pid);
    return command_resize_terminal(command, columns, rows, err);
}

static int op_cursor(struct command *command, struct reader *args, struct writer *reply,
                     struct error *err)
{
    uint64_t offset = get_u64(args);

    if (!(command->flags & START_LASTING) || command->killed)
        return error_set(err, ERROR_NOT_FOUND, "process %d has no cursor", command->inner_pid);
    command->cursor = MAX(command->cursor, offset);
    put_u64(reply, command->cursor);
    return 0;
}

int command_ops_run(struct commands *commands, uint8_t op, struct reader *args,
                    struct writer *reply, struct error *err)
{
    uint32_t pid = get_u32(args);
    struct command *command = commands->first;

    while (command && (uint32_t)command->inner_pid != pid)
        command = command->next;
    if (!command)
        return error_set(err, ERROR_NOT_FOUND,
                         "no command with pid %u was started in this sandbox, or it ended long ago",
                         pid);

    switch (op) {
    case OP_READ:
        return op_read(command, args, reply, err);
    case OP_RELEASE:
        return op_release(command, args, err);
    case OP_WRITE:
        return op_write(command, args, err);
    case OP_SIGNAL:
        return op_signal(command, args, err);
    case OP_RESIZE:
        return op_resize(command, args, err);
    case OP_CURSOR:
        return op_cursor(command, args, reply, err);
    case OP_NOTE:
        put_raw(reply, command->note.data, command->note.size);
        return 0;
    default:
        return op_close_stdin(command, err);
    }
}
