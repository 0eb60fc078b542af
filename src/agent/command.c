#include "agent/command.h"

#include "base/io.h"
#include "base/text.h"

#include <sys/wait.h>

enum {
    /* Past its time limit, a command has this long and this much output left to report its end. */
    OVERDUE_GRACE_MS = 30 * 1000,
    OVERDUE_MAX_BYTES = 8 * 1024 * 1024,
    COLLECT_MAX_BYTES = 64 * 1024,
    NOTES_MAX_BYTES = 4 * 1024 * 1024,
};

static uint64_t random_key(void)
{
    uint64_t key;

    io_random(&key, sizeof(key));
    return key | 1;
}

int command_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                  struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };
    uint64_t key = random_key();
    uint64_t reader_id = spec->detached ? 0 : key;

    put_u64(&args, key);
    put_u32(&args, spec->flags);
    put_u64(&args, (uint64_t)spec->timeout_ms);
    put_u64(&args, reader_id);
    put_text(&args, spec->user);
    put_text(&args, spec->cwd);
    put_texts(&args, spec->argv);
    put_texts(&args, spec->environment);
    put_u32(&args, spec->size.columns);
    put_u32(&args, spec->size.rows);
    put_text(&args, spec->tag);
    put_u32(&args, (uint32_t)spec->shown_variables);
    if (agent_conn_call(agent, OP_START, &args, wait_for_ms(ANSWER_TIMEOUT_MS), &reply, err) < 0)
        return -1;

    *out = (struct command){
        .agent = agent_conn_ref(agent),
        .pid = get_u32(&reply.fields),
        .reader_id = reader_id,
        .deadline_ms = spec->timeout_ms ? clock_monotonic_ms() + spec->timeout_ms : 0,
        .started_here = true,
        .terminal = spec->flags & START_TERMINAL,
    };
    return reader_check(&reply.fields, err);
}

void command_attach(struct agent_conn *agent, uint32_t pid, const uint64_t offsets[STREAM_COUNT],
                    bool lossless, struct command *out)
{
    *out = (struct command){
        .agent = agent_conn_ref(agent),
        .pid = pid,
        .reader_id = lossless ? random_key() : 0,
        .offsets = { offsets[STREAM_STDOUT], offsets[STREAM_STDERR] },
    };
}

void command_clear(struct command *command)
{
    AUTO(writer_clear) struct writer args = { 0 };

    if (command->agent && command->reader_id) {
        put_u32(&args, command->pid);
        put_u64(&args, command->reader_id);
        put_u32(&args,
                (command->ended && command->started_here ? RELEASE_DELIVERED : 0) |
                    (!command->ended && command->kill_if_abandoned ? RELEASE_KILL : 0) |
                    (!command->ended && command->hang_up_if_abandoned ? RELEASE_HANG_UP : 0));
        agent_conn_notify(command->agent, OP_RELEASE, &args);
    }
    g_clear_pointer(&command->agent, agent_conn_unref);
}

void command_output_clear(struct command_output *output)
{
    reply_clear(&output->reply);
}

bool command_overdue(const struct command *command)
{
    return command->late_bytes > OVERDUE_MAX_BYTES;
}

int command_read(struct command *command, uint32_t flags, struct wait wait,
                 struct command_output *out, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    struct reader *fields = &out->reply.fields;
    int64_t now_ms = clock_monotonic_ms();
    int64_t limit_ms =
        command->deadline_ms ? MAX(command->deadline_ms, now_ms) + OVERDUE_GRACE_MS : WAIT_FOREVER;
    bool late = command->deadline_ms && now_ms > command->deadline_ms + OVERDUE_GRACE_MS;

    *out = (struct command_output){ 0 };
    put_u32(&args, command->pid);
    put_u32(&args, flags);
    put_u64(&args, command->reader_id);
    for (int i = 0; i < STREAM_COUNT; i++)
        put_u64(&args, command->offsets[i]);
    put_u32(&args, command->most_bytes ? command->most_bytes : PROTOCOL_CHUNK_BYTES);
    wait.deadline_ms = MIN(wait.deadline_ms, limit_ms);
    if ((command->in_background ? agent_conn_call_in_background : agent_conn_call)(
            command->agent, OP_READ, &args, wait, &out->reply, err) < 0) {
        if (late || clock_monotonic_ms() >= limit_ms)
            command->late_bytes = UINT64_MAX;
        return -1;
    }

    for (int i = 0; i < STREAM_COUNT; i++) {
        struct command_chunk *chunk = &out->chunks[i];
        uint64_t start = get_u64(fields);

        chunk->data = get_bytes(fields, &chunk->size);
        chunk->total = get_u64(fields);
        chunk->dropped = start > command->offsets[i] ? start - command->offsets[i] : 0;
        command->offsets[i] = start + chunk->size;
        if (late && !command_overdue(command))
            command->late_bytes += MAX(chunk->size, PROTOCOL_CHUNK_BYTES / 2);
    }
    out->end = get_u32(fields);
    out->status = (int)(get_u32(fields) & 0xffff);
    command->terminal = get_u32(fields) & START_TERMINAL;
    command->ended = out->end != 0;
    return reader_check(fields, err);
}

int command_collect(struct command *command, struct wait wait, GString *out, GString *errors,
                    struct error *err)
{
    GString *kept[STREAM_COUNT] = { out, errors };

    for (;;) {
        AUTO(command_output_clear) struct command_output output = { 0 };

        if (command_read(command, 0, wait, &output, err) < 0)
            return -1;
        for (int i = 0; i < STREAM_COUNT; i++)
            if (kept[i])
                g_string_append_len(
                    kept[i], (const char *)output.chunks[i].data,
                    (gssize)MIN(output.chunks[i].size, COLLECT_MAX_BYTES - kept[i]->len));
        if (command->ended)
            return output.status;
    }
}

int command_helper_result(int status, const GString *errors, struct error *err)
{
    if (status == 0)
        return 0;
    if (!WIFEXITED(status))
        return error_set(err, ERROR_INTERNAL,
                         "the agent's helper was killed in the guest by signal %d",
                         WTERMSIG(status));

    g_autofree char *message = text_printable(errors->str, (gssize)errors->len);
    return error_set(err, agent_conn_guest_error_kind((uint32_t)WEXITSTATUS(status) - 1), "%s",
                     *message ? message : "the agent's helper failed, and gave no reason");
}

int command_write(struct agent_conn *agent, uint32_t pid, const void *data, size_t size,
                  int hangup_fd, struct error *err)
{
    return command_write_within(agent, pid, data, size, wait_until_hangup(hangup_fd), err);
}

int command_write_within(struct agent_conn *agent, uint32_t pid, const void *data, size_t size,
                         struct wait wait, struct error *err)
{
    for (size_t done = 0; done < size; done += PROTOCOL_CHUNK_BYTES) {
        AUTO(writer_clear) struct writer args = { 0 };

        put_u32(&args, pid);
        put_bytes(&args, (const char *)data + done, MIN(size - done, PROTOCOL_CHUNK_BYTES));
        if (agent_conn_call(agent, OP_WRITE, &args, wait, NULL, err) < 0)
            return -1;
    }
    return 0;
}

int command_close_stdin(struct agent_conn *agent, uint32_t pid, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u32(&args, pid);
    return agent_conn_call(agent, OP_CLOSE_STDIN, &args, wait_for_ms(ANSWER_TIMEOUT_MS), NULL, err);
}

int command_signal(struct agent_conn *agent, uint32_t pid, int signal, bool tree, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u32(&args, pid);
    put_u32(&args, (uint32_t)signal);
    put_u8(&args, tree);
    return agent_conn_call(agent, OP_SIGNAL, &args, wait_for_ms(ANSWER_TIMEOUT_MS), NULL, err);
}

int command_resize(struct agent_conn *agent, uint32_t pid, struct terminal_size size,
                   struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u32(&args, pid);
    put_u32(&args, size.columns);
    put_u32(&args, size.rows);
    return agent_conn_call(agent, OP_RESIZE, &args, wait_for_ms(ANSWER_TIMEOUT_MS), NULL, err);
}

int command_cursor(struct agent_conn *agent, uint32_t pid, uint64_t *offset, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_u32(&args, pid);
    put_u64(&args, *offset);
    if (agent_conn_call(agent, OP_CURSOR, &args, wait_for_ms(ANSWER_TIMEOUT_MS), &reply, err) < 0)
        return -1;
    *offset = get_u64(&reply.fields);
    return reader_check(&reply.fields, err);
}

/*
 * Adds the tag and the variables to `command`, an entry of command_list. `budget` counts down the
 * bytes that the guest may still send. Returns 1, or 0 if the guest no longer has them.
 */
static int add_note(struct agent_conn *agent, json_t *command, struct wait wait, size_t *budget,
                    struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_u32(&args, (uint32_t)json_get_int(command, "pid"));
    if (agent_conn_call(agent, OP_NOTE, &args, wait, &reply, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (reply.fields.size > *budget)
        return error_set(err, ERROR_LIMIT, "the commands' variables add up to over %d bytes",
                         NOTES_MAX_BYTES);
    *budget -= reply.fields.size;

    const char *tag = get_text(&reply.fields);
    AUTO(freep) const char **variables = get_texts(&reply.fields);
    if (*tag)
        json_object_set_new(command, "tag", json_text(tag));
    for (const char **variable = variables; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);

        if (parts[0] && parts[1])
            json_object_set_new(json_object_get(command, "env"), parts[0], json_text(parts[1]));
    }
    return !reply.fields.bad;
}

json_t *command_variables(struct agent_conn *agent, uint32_t pid, struct wait wait,
                          struct error *err)
{
    AUTO_JSON *command = json_pack("{s:I, s:{}}", "pid", (json_int_t)pid, "env");

    return add_note(agent, command, wait, &(size_t){ NOTES_MAX_BYTES }, err) > 0
               ? json_incref(json_object_get(command, "env"))
               : NULL;
}

json_t *command_list(struct agent_conn *agent, struct error *err)
{
    AUTO(reply_clear) struct reply reply = { 0 };
    AUTO_JSON *list = json_array();
    struct reader *fields = &reply.fields;
    const struct wait wait = wait_for_ms(ANSWER_TIMEOUT_MS);
    size_t budget = NOTES_MAX_BYTES;

    if (agent_conn_call(agent, OP_LIST, NULL, wait, &reply, err) < 0)
        return NULL;
    while (fields->size > 0 && !fields->bad) {
        uint32_t pid = get_u32(fields);
        const char *cwd = get_text(fields);
        AUTO(freep) const char **argv = get_texts(fields);
        json_t *arguments = json_array();

        for (const char **argument = argv; *argument; argument++)
            json_array_append_new(arguments, json_text(*argument));

        json_t *command = json_pack("{s:I, s:o, s:o, s:{}}", "pid", (json_int_t)pid, "cwd",
                                    json_text(cwd), "argv", arguments, "env");
        json_array_append_new(list, command);
        if (add_note(agent, command, wait, &budget, err) < 0)
            return NULL;
    }
    return reader_check(fields, err) < 0 ? NULL : TAKE(list);
}
