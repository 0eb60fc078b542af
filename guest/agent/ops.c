#include "agent/ops.h"

#include "agent/connections.h"
#include "agent/credentials.h"
#include "agent/hooks.h"
#include "agent/identity.h"
#include "base/scope.h"
#include "base/wait.h"

#include <fcntl.h>
#include <signal.h>

static int op_start(struct guest *guest, struct reader *args, struct writer *reply,
                    struct error *err)
{
    struct command_request request = { .runtime_hooks = !guest->runtimes.off };
    struct commands *commands = &guest->commands;

    request.key = get_u64(args);
    request.flags = get_u32(args);
    request.timeout_ms = get_u64(args);
    request.holder = get_u64(args);
    request.user = get_text(args);
    request.cwd = get_text(args);
    AUTO(freep) const char **argv = get_texts(args);
    AUTO(freep) const char **environment = get_texts(args);
    request.argv = argv;
    request.environment = environment;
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
        command->holder = 0;
        command->delivered = true;
        *err = *command->failure;
        return -1;
    }
    put_u32(reply, (uint32_t)command->pid);
    return 0;
}

static int op_list(const struct commands *commands, struct writer *reply, struct error *err)
{
    for (const struct command *command = commands->first; command; command = command->next)
        if (!(command->end & END_EXITED) && !command->helper)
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
    uint64_t holder = get_u64(args);
    uint64_t offsets[STREAM_COUNT];
    /* The end of a killed command is not reported while any of its tree is left. */
    bool ended = (command->end & END_EXITED) && !(command->killed && command->cgroup);
    bool news = false;

    for (int i = 0; i < STREAM_COUNT; i++)
        offsets[i] = get_u64(args);
    if (reader_check(args, err) < 0)
        return -1;
    if (!command->holder)
        command->holder = holder;

    for (int i = 0; i < STREAM_COUNT; i++) {
        struct output *output = &command->outputs[i];

        if (holder && holder == command->holder)
            output->taken = offsets[i] < output->total ? offsets[i] : output->total;
        uint64_t next = output_put(output, offsets[i], reply);
        bool at_eof = output->fd < 0 && next == output->total;
        bool until_eof = (flags & READ_UNTIL_EOF) && !command->killed;

        news = news || next != offsets[i];
        ended = ended && (at_eof || (!until_eof && next >= output->end_mark));
    }
    put_u32(reply, ended ? command->end : 0);
    put_u32(reply, (uint32_t)command->status);
    return news || ended || (flags & READ_NO_WAIT) ? 0 : OP_WAITS;
}

static int op_release(struct command *command, struct reader *args, struct error *err)
{
    uint64_t holder = get_u64(args);
    uint32_t flags = get_u32(args);

    if (reader_check(args, err) < 0)
        return -1;
    if (command->holder == holder)
        command->holder = 0;
    if (flags & RELEASE_KILL)
        command_kill(command);
    if (flags & RELEASE_DELIVERED)
        command->delivered = true;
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
                         command->pid);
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
        return error_set(err, ERROR_NOT_FOUND, "process %d has already ended", command->pid);
    if (tree && signal == SIGKILL)
        command_kill(command);
    else if ((tree ? cgroup_signal(command->cgroup, signal) : kill(command->pid, signal)) < 0)
        return error_sys(err, errno, "send signal %d to process %d", signal, command->pid);
    return 0;
}

static int run_on_command(struct commands *commands, uint8_t op, struct reader *args,
                          struct writer *reply, struct error *err)
{
    uint32_t pid = get_u32(args);
    struct command *command = commands->first;

    while (command && (uint32_t)command->pid != pid)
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
    default:
        command->stdin_closing = true;
        command_flush_stdin(command);
        return 0;
    }
}

static int run_reseal_step(struct guest *guest, uint8_t op, struct reader *args,
                           struct writer *reply, struct error *err)
{
    const char *texts[3] = { "", "", "" };
    size_t size = 0;
    const uint8_t *entropy = op == OP_RESEED ? get_bytes(args, &size) : NULL;
    uint64_t nanoseconds = op == OP_CLOCK ? get_u64(args) : 0;
    bool enabled = op == OP_RUNTIMES && get_u8(args);

    for (size_t i = 0; i < COUNT_OF(texts) && args->size > 0 && op != OP_CREDENTIALS; i++)
        texts[i] = get_text(args);
    if (reader_check(args, err) < 0)
        return -1;
    /* The audit gives its running parent a host key. */
    if (!guest->frozen && op != OP_SSH_KEY)
        return error_set(err, ERROR_CONFLICT, "the workload is not frozen");

    switch (op) {
    case OP_RESEED:
        return identity_reseed(entropy, size, err);
    case OP_CLOCK:
        return identity_set_clock(nanoseconds, err);
    case OP_IDENTITY:
        return identity_set_document(texts[0], err);
    case OP_HOSTNAME:
        return identity_set_hostname(texts[0], err);
    case OP_BOOT_ID:
        return identity_set_boot_id(texts[0], &guest->namespaces, err);
    case OP_MACHINE_ID:
        return identity_set_machine_id(texts[0], err);
    case OP_SEED_FILES:
        return identity_remove_seed_files(err);
    case OP_SSH_LIST:
        return identity_list_ssh_keys(reply, err);
    case OP_SSH_KEY:
        return identity_set_ssh_key(texts[0], texts[1], texts[2], err);
    case OP_RUNTIMES:
        return runtimes_renew(&guest->runtimes, &guest->survey, enabled, err);
    case OP_CREDENTIALS:
        return credentials_replace(args, err);
    default:
        return identity_next_generation(err);
    }
}

static int op_freeze(struct guest *guest, struct reader *args, struct writer *reply,
                     struct error *err)
{
    AUTO(writer_clear) struct writer pids = { 0 };
    bool sync = args->size > 0 && get_u8(args);

    guest->frozen = cgroup_freeze(&guest->namespaces, &pids, err) == 0;
    guest->has = (hooks_exist(HOOKS_AFTER_FORK) ? HAS_AFTER_FORK : 0) |
                 (hooks_exist(HOOKS_AFTER_RESUME) ? HAS_AFTER_RESUME : 0) |
                 (credentials_exist() ? HAS_CREDENTIALS : 0);
    if (!guest->frozen)
        return -1;
    guest->runtimes.frozen_at_ms = clock_wall_ms();
    survey_take(&guest->survey, (const pid_t *)pids.data, pids.size / sizeof(pid_t));
    guest->has |= connections_survey(&guest->survey) ? HAS_CONNECTIONS : 0;
    survey_put(&guest->survey, reply);
    if (!sync)
        return 0;

    /* Not sync(2): it would wait for ever on a FUSE mount whose server is frozen. */
    AUTO(closep) int root = open("/", O_RDONLY | O_CLOEXEC);
    return root < 0 || syncfs(root) < 0 ? error_sys(err, errno, "sync the guest's disk") : 0;
}

int ops_run(struct guest *guest, uint8_t op, struct reader *args, struct writer *reply,
            struct error *err)
{
    if (op >= OP_RESEED && op <= OP_CREDENTIALS)
        return run_reseal_step(guest, op, args, reply, err);
    if (op >= OP_READ && op <= OP_SIGNAL)
        return run_on_command(&guest->commands, op, args, reply, err);

    switch (op) {
    case OP_FREEZE:
        return op_freeze(guest, args, reply, err);
    case OP_THAW:
        if (cgroup_thaw(err) < 0)
            return -1;
        guest->frozen = false;
        return 0;
    case OP_HOOKS:
        return hooks_op(&guest->commands, args, reply, err);
    case OP_CONNECTIONS:
        return connections_destroy(err);
    case OP_START:
        return op_start(guest, args, reply, err);
    case OP_LIST:
        return op_list(&guest->commands, reply, err);
    default:
        return error_set(err, ERROR_UNSUPPORTED, "this sandbox's agent does not know request %u",
                         op);
    }
}
