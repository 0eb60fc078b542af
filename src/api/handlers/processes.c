/*
 * E2B's process.Process service: starting, finding and listing commands, and their input, sizes and
 * signals. ramet's own fields are under "ramet" in each message.
 */
#include "agent/shell.h"
#include "api/handlers/handlers.h"
#include "api/handlers/process_events.h"
#include "api/handlers/views.h"
#include "api/http/failure.h"
#include "base/text.h"
#include "history/commands.h"
#include "proto/connect.h"

#include <signal.h>

#define TIMEOUT_MAX_MS (INT64_C(3650) * 86400 * 1000)

enum { DEFAULT_COLUMNS = 80, DEFAULT_ROWS = 24 };

static int find_tag(struct agent_conn *agent, const char *tag, uint32_t *pid, struct error *err)
{
    AUTO_JSON *commands = command_list(agent, err);
    const json_t *command;
    size_t i;

    json_array_foreach (commands, i, command) {
        if (g_strcmp0(json_get_text(command, "tag"), tag) == 0) {
            *pid = (uint32_t)json_get_int(command, "pid");
            return 0;
        }
    }
    return commands
               ? error_set(err, ERROR_NOT_FOUND, "no running command has the tag '%.100s'", tag)
               : -1;
}

/* Reads the member `process`, which gives a pid or a tag. */
static int read_pid(const struct request *request, const json_t *message, uint32_t *pid,
                    struct error *err)
{
    const json_t *selector = json_object_get(message, "process");
    const char *tag = NULL;
    int64_t value = 0;

    if (json_field_int(selector, "pid", 1, UINT32_MAX, &value, err) < 0 ||
        json_field_text(selector, "tag", &tag, err) < 0)
        return -1;
    *pid = (uint32_t)value;
    if (value)
        return 0;
    return tag ? find_tag(request->agent, tag, pid, err)
               : error_set(err, ERROR_INVALID, "process.pid is required");
}

/* Reads the member `pty`. Returns 1 if the message has that member. */
static int read_terminal(const json_t *message, struct terminal_size *size, struct error *err)
{
    json_t *terminal = NULL;
    json_t *given = NULL;
    int64_t columns = DEFAULT_COLUMNS;
    int64_t rows = DEFAULT_ROWS;

    if (json_field_object(message, "pty", &terminal, err) < 0 ||
        json_field_object(terminal, "size", &given, err) < 0 ||
        json_field_int(given, "cols", 0, UINT16_MAX, &columns, err) < 0 ||
        json_field_int(given, "rows", 0, UINT16_MAX, &rows, err) < 0)
        return -1;
    *size = (struct terminal_size){ .columns = (uint32_t)columns, .rows = (uint32_t)rows };
    return terminal != NULL;
}

static int reply_done(struct request *request, int result)
{
    return result < 0 ? -1 : reply_json(request, MHD_HTTP_OK, json_object());
}

static int write_input(const struct request *request, uint32_t pid, const json_t *message,
                       struct error *err)
{
    const json_t *input = json_object_get(message, "input");
    const char *encoded = json_get_text(input, json_object_get(input, "pty") ? "pty" : "stdin");
    g_autoptr(GBytes) data = encoded ? text_decode_base64(encoded) : NULL;

    if (!data)
        return error_set(err, ERROR_INVALID, "input.stdin or input.pty must be base64");
    if (g_bytes_get_size(data) > 0)
        commands_note_input(request->sandbox->journal, pid);
    return command_write(request->agent, pid, g_bytes_get_data(data, NULL), g_bytes_get_size(data),
                         request->socket, err);
}

int handle_process_input(struct request *request, struct error *err)
{
    uint32_t pid;

    if (read_pid(request, request->json, &pid, err) < 0)
        return -1;
    return reply_done(request, write_input(request, pid, request->json, err));
}

struct input_stream {
    GByteArray *pending;
    uint32_t pid;
};

static void input_stream_free(void *data)
{
    struct input_stream *stream = data;

    g_byte_array_unref(stream->pending);
    g_free(stream);
}

static int on_input_message(const struct request *request, const json_t *message, struct error *err)
{
    struct input_stream *stream = request->state;
    const json_t *start = json_object_get(message, "start");
    const json_t *data = json_object_get(message, "data");

    if (start)
        return read_pid(request, start, &stream->pid, err);
    if (data && !stream->pid)
        return error_set(err, ERROR_INVALID, "the stream must begin with a start message");
    return data ? write_input(request, stream->pid, data, err) : 0;
}

int receive_process_input(struct request *request, const void *data, size_t size, struct error *err)
{
    struct input_stream *stream = request->state;

    if (!stream) {
        stream = request->state = g_new0(struct input_stream, 1);
        request->free_state = input_stream_free;
        stream->pending = g_byte_array_new();
        MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    }
    g_byte_array_append(stream->pending, data, (guint)size);
    for (;;) {
        AUTO_JSON *message = NULL;
        uint8_t flag;
        ssize_t used =
            connect_parse(stream->pending->data, stream->pending->len, &flag, &message, err);

        if (used <= 0)
            return (int)used;
        g_byte_array_remove_range(stream->pending, 0, (guint)used);
        if (on_input_message(request, message, err) < 0)
            return -1;
    }
}

int handle_process_input_stream(struct request *request, struct error *err)
{
    const struct input_stream *stream = request->state;
    g_autoptr(GByteArray) frames = g_byte_array_new();
    AUTO_JSON *done = json_object();

    if (!stream || !stream->pid || stream->pending->len > 0)
        return error_set(err, ERROR_INVALID,
                         "the body must be whole Connect envelopes, the first with start");
    connect_put(frames, CONNECT_MESSAGE, done);
    failure_end_stream(frames, NULL);
    return reply_text(request, CONNECT_STREAM_TYPE,
                      g_string_new_len((const char *)frames->data, frames->len));
}

int handle_process_close_stdin(struct request *request, struct error *err)
{
    uint32_t pid;

    if (read_pid(request, request->json, &pid, err) < 0)
        return -1;
    return reply_done(request, command_close_stdin(request->agent, pid, err));
}

int handle_process_update(struct request *request, struct error *err)
{
    struct terminal_size size;
    int terminal = read_terminal(request->json, &size, err);
    uint32_t pid;

    if (terminal < 0 || read_pid(request, request->json, &pid, err) < 0)
        return -1;
    if (!terminal)
        return error_set(err, ERROR_INVALID, "pty is required");
    return reply_done(request, command_resize(request->agent, pid, size, err));
}

int handle_process_signal(struct request *request, struct error *err)
{
    const char *name = json_get_text(request->json, "signal");
    int64_t signal = 0;
    json_t *own = NULL;
    bool tree = false;
    uint32_t pid;

    /* In E2B's enumeration, the number of a signal is its number in Linux. */
    if (name)
        signal = !strcmp(name, "SIGNAL_SIGKILL")   ? SIGKILL
                 : !strcmp(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                   : 0;
    if (read_pid(request, request->json, &pid, err) < 0 ||
        (!name && json_field_int(request->json, "signal", 1, NSIG - 1, &signal, err) < 0) ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "tree", &tree, err) < 0)
        return -1;
    if (!signal)
        return error_set(err, ERROR_INVALID,
                         "signal must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a number");
    return reply_done(request, command_signal(request->agent, pid, (int)signal, tree, err));
}

/* The array borrows its strings from `process`. */
static GPtrArray *read_argv(const json_t *process, struct error *err)
{
    g_autoptr(GPtrArray) argv = g_ptr_array_new();
    const json_t *arguments = json_object_get(process, "args");
    bool valid = !arguments || json_is_null(arguments) || json_is_array(arguments);

    g_ptr_array_add(argv, (char *)json_get_text(process, "cmd"));
    for (size_t i = 0; i < json_array_size(arguments); i++)
        g_ptr_array_add(argv, (char *)json_string_value(json_array_get(arguments, i)));
    if (!valid || g_ptr_array_find(argv, NULL, NULL)) {
        error_set(err, ERROR_INVALID, "process.cmd must be a string, and process.args strings");
        return NULL;
    }
    g_ptr_array_add(argv, NULL);
    return TAKE(argv);
}

static GPtrArray *read_environment(const struct request *request, const json_t *process,
                                   bool for_e2b, struct error *err)
{
    AUTO_JSON *given = for_e2b ? view_variables(request->sandbox) : NULL;
    json_t *own = NULL;

    if (json_field_map(process, "envs", &own, err) < 0 || spec_check_env(own, err) < 0)
        return NULL;

    GPtrArray *entries = g_ptr_array_new_with_free_func(g_free);
    spec_add_environment(given, entries);
    spec_add_environment(request->sandbox->record.spec.env, entries);
    spec_add_environment(own, entries);
    g_ptr_array_add(entries, NULL);
    return entries;
}

/*
 * At E2B, a template without a WORKDIR starts each user at home, which is also where that user's
 * relative file paths lead. `e2b_user` is NULL for ramet's own clients.
 */
static char *resolve_cwd(const struct spec *spec, const char *e2b_user, const char *cwd)
{
    bool at_home = spec->personal_cwd && e2b_user && g_strcmp0(e2b_user, spec->user) != 0;
    const char *base = at_home ? "~" : spec->cwd ? spec->cwd : "/";

    return cwd[0] == '/' || cwd[0] == '~' ? g_strdup(cwd) : g_build_filename(base, cwd, NULL);
}

static int read_options(const struct request *request, json_t **own, struct event_options *options,
                        struct error *err)
{
    *options = (struct event_options){ .follow = true };
    if (json_field_object(request->json, "ramet", own, err) < 0)
        return -1;
    options->extended = *own;
    return json_field_flag(*own, "until_exit", &options->until_exit, err);
}

static int read_time_limit(const struct request *request, int64_t *ms, struct error *err)
{
    const char *header = request_header(request, "connect-timeout-ms");

    if (header && text_parse_count(header, 0, TIMEOUT_MAX_MS, ms, err) < 0)
        return error_wrap(err, "connect-timeout-ms");
    return 0;
}

int handle_process_start(struct request *request, struct error *err)
{
    const struct spec *spec = &request->sandbox->record.spec;
    struct command_spec launch = { 0 };
    struct event_options options;
    json_t *process = NULL;
    json_t *own = NULL;
    const char *asked_cwd = "";
    bool with_stdin = true;
    bool kill_on_disconnect = false;
    bool hang_up_on_disconnect = false;
    bool shell = false;

    int terminal = read_terminal(request->json, &launch.size, err);
    if (terminal < 0 || json_field_text(request->json, "tag", &launch.tag, err) < 0 ||
        json_field_object(request->json, "process", &process, err) < 0 ||
        json_field_text(process, "cwd", &asked_cwd, err) < 0 ||
        json_field_flag(request->json, "stdin", &with_stdin, err) < 0 ||
        read_options(request, &own, &options, err) < 0 ||
        json_field_flag(own, "detach", &options.start_only, err) < 0 ||
        json_field_flag(own, "kill_on_disconnect", &kill_on_disconnect, err) < 0 ||
        json_field_flag(own, "hang_up_on_disconnect", &hang_up_on_disconnect, err) < 0 ||
        json_field_flag(own, "shell", &shell, err) < 0 ||
        read_time_limit(request, &launch.timeout_ms, err) < 0)
        return -1;

    const char *user = request_user(request, err);
    g_autofree char *cwd = resolve_cwd(spec, own ? NULL : user, asked_cwd);
    g_autoptr(GPtrArray) argv = user ? read_argv(process, err) : NULL;
    g_autoptr(GPtrArray) environment = argv ? read_environment(request, process, !own, err) : NULL;
    AUTO(command_clear) struct command command = { 0 };
    if (!environment)
        return -1;

    launch.argv = (const char *const *)argv->pdata;
    launch.environment = (const char *const *)environment->pdata;
    launch.user = user;
    launch.cwd = cwd;
    launch.shown_variables = json_object_size(json_object_get(process, "envs"));
    launch.flags = (with_stdin ? START_STDIN : 0) | (terminal ? START_TERMINAL : 0);
    launch.detached = options.start_only;

    struct journal *journal = request->sandbox->journal;
    const json_t *variables = json_object_get(process, "envs");
    int64_t asked_ms = clock_wall_ms();
    if ((own && !shell ? command_start : shell_start)(request->agent, &launch, &command, err) < 0) {
        commands_note_failure(journal, &launch, variables, err);
        return -1;
    }
    options.step = commands_note_start(journal, &launch, variables, command.pid, asked_ms);
    command.kill_if_abandoned = kill_on_disconnect;
    command.hang_up_if_abandoned = hang_up_on_disconnect;
    return process_events_reply(request, &command, &options, err);
}

/* Without `replay` or an offset, a stream starts at what comes next. */
static int read_offsets(const json_t *own, uint64_t offsets[STREAM_COUNT], struct error *err)
{
    static const char *const names[STREAM_COUNT] = { "stdout", "stderr" };
    json_t *given = NULL;
    bool replay = false;

    if (json_field_flag(own, "replay", &replay, err) < 0 ||
        json_field_object(own, "offsets", &given, err) < 0)
        return -1;
    for (int i = 0; i < STREAM_COUNT; i++) {
        int64_t offset = 0;

        if (json_field_int(given, names[i], 0, INT64_MAX, &offset, err) < 0)
            return error_wrap(err, "offsets");
        offsets[i] = given || replay ? (uint64_t)offset : OFFSET_NOW;
    }
    return 0;
}

int handle_process_connect(struct request *request, struct error *err)
{
    AUTO(command_clear) struct command command = { 0 };
    struct event_options options;
    uint64_t offsets[STREAM_COUNT];
    json_t *own = NULL;
    uint32_t pid;

    if (read_pid(request, request->json, &pid, err) < 0 ||
        read_options(request, &own, &options, err) < 0)
        return -1;

    bool hold = !own; /* E2B's clients cannot be told of a gap */
    if (read_offsets(own, offsets, err) < 0 || json_field_flag(own, "hold", &hold, err) < 0 ||
        json_field_flag(own, "follow", &options.follow, err) < 0)
        return -1;
    command_attach(request->agent, pid, offsets, hold, &command);
    return process_events_reply(request, &command, &options, err);
}

int handle_process_list(struct request *request, struct error *err)
{
    AUTO_JSON *commands = command_list(request->agent, err);
    json_t *command;
    size_t i;

    if (!commands)
        return -1;

    json_t *processes = json_array();
    json_array_foreach (commands, i, command) {
        json_t *arguments = json_object_get(command, "argv");
        AUTO_JSON *program = json_incref(json_array_get(arguments, 0));

        json_array_remove(arguments, 0);
        json_array_append_new(processes,
                              json_pack("{s:O, s:O*, s:{s:O, s:O, s:O, s:O}}", "pid",
                                        json_object_get(command, "pid"), "tag",
                                        json_object_get(command, "tag"), "config", "cmd", program,
                                        "args", arguments, "envs", json_object_get(command, "env"),
                                        "cwd", json_object_get(command, "cwd")));
    }
    return reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "processes", processes));
}

int handle_environment(struct request *request, struct error *err)
{
    json_t *variables = view_variables(request->sandbox);

    (void)err;
    json_object_update(variables, request->sandbox->record.spec.env);
    return reply_json(request, MHD_HTTP_OK, variables);
}
