#include "cli/session.h"

#include "base/io.h"
#include "base/text.h"
#include "base/wait.h"
#include "cli/env_file.h"
#include "cli/forwarder.h"
#include "cli/output.h"

#include <signal.h>

#define DEFAULT_MAX_OUTPUT_BYTES (16 * MIB)

static const char *const stream_names[STREAM_COUNT] = { "stdout", "stderr" };

const struct option_spec session_options[] = {
    { "interactive", 'i', NULL, "pass standard input to the command" },
    { "tty", 't', NULL, "give the command a terminal; without a command, open a shell" },
    { "cwd", 'w', "DIR", "working directory (default: the image's)" },
    { "user", 'u', "NAME", "user, as NAME or UID with an optional :GROUP" },
    { "timeout", 0, "DURATION", "end the command and all it started after this long" },
    { "shell", 0, "STRING", "run STRING in a login shell, instead of -- CMD" },
    { 0 },
};

const struct option_spec session_env_options[] = {
    { "env", 'e', "NAME=VALUE", "set an environment variable" },
    { "env-file", 0, "FILE", "read environment variables from FILE" },
    { 0 },
};

const struct option_spec session_attach_options[] = {
    { "offset", 0, "OUT[,ERR]", "skip this many bytes of stdout and stderr" },
    { 0 },
};

const struct option_spec session_output_options[] = {
    { "max-output", 0, "SIZE", "with --json, keep this much of each stream (default: 16M)" },
    { 0 },
};

static int read_offsets(struct session *session, const char *text, struct error *err)
{
    g_auto(GStrv) numbers = g_strsplit(text ? text : "", ",", STREAM_COUNT);

    for (int i = 0; numbers[i]; i++)
        if (text_parse_count(numbers[i], 0, INT64_MAX, &session->offsets[i], err) < 0)
            return -1;
    return 0;
}

int session_init(struct session *session, struct cli *cli, struct error *err)
{
    session->cli = cli;
    session->max_output = DEFAULT_MAX_OUTPUT_BYTES;
    for (int i = 0; i < STREAM_COUNT; i++)
        session->kept[i] = g_string_new(NULL);
    if (read_offsets(session, args_text(&cli->args, "offset"), err) < 0)
        return error_wrap(err, "--offset");
    return args_size(&cli->args, "max-output", &session->max_output, err);
}

static int read_argv(struct session *session, const struct args *args, struct error *err)
{
    const char *script = args_text(args, "shell");
    const char *const through_shell[] = { "/bin/bash", "-l", script ? "-c" : NULL, script, NULL };
    bool has_rest = args->rest && args->rest[0];
    bool entrypoint = args_flag(args, "entrypoint");

    session->request.through_shell = script || (!has_rest && !entrypoint && args_flag(args, "tty"));
    session->uses_entrypoint =
        entrypoint || (!has_rest && !session->request.through_shell && args_text(args, "from"));

    const char *const *words =
        session->request.through_shell ? through_shell : (const char *const *)args->rest;
    if (script && has_rest)
        return error_set(err, ERROR_INVALID, "give either --shell STRING or -- CMD, not both");
    if (script && entrypoint)
        return error_set(err, ERROR_INVALID,
                         "give either --shell STRING or --entrypoint, not both");
    if ((!words || !words[0]) && !session->uses_entrypoint)
        return error_set(err, ERROR_INVALID, "no command was given; put it after --");

    session->argv = json_array();
    for (; words && *words; words++)
        if (json_array_append_new(session->argv, cli_json_text("an argument", *words, err)) < 0)
            return -1;
    return 0;
}

static void ask_for_terminal(struct process_request *request)
{
    const char *type = g_getenv("TERM");

    request->terminal = true;
    terminal_size(&request->columns, &request->rows);
    /* A background job gets no input, because reading the terminal would stop it with SIGTTIN. */
    if (!request->detach && tcgetpgrp(STDIN_FILENO) == getpgrp())
        request->with_stdin = true;
    if (!json_object_get(request->env, "TERM"))
        json_object_set_new(request->env, "TERM", json_text(type && *type ? type : "xterm"));
}

int session_init_command(struct session *session, struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    struct process_request *request = &session->request;

    if (session_init(session, cli, err) < 0 || read_argv(session, args, err) < 0 ||
        args_duration(args, "timeout", &request->timeout_ms, err) < 0)
        return -1;
    request->argv = session->argv;
    request->cwd = args_text(args, "cwd");
    request->user = args_text(args, "user");
    request->with_stdin = args_flag(args, "interactive");
    request->detach = args_flag(args, "detach");
    request->hangs_up = args_flag(args, "hang-up");
    if (request->with_stdin && request->detach)
        return error_set(err, ERROR_INVALID, "-i and -d cannot be used together");

    AUTO_JSON *cwd = cli_json_text("--cwd", request->cwd ? request->cwd : "", err);
    request->env = cwd ? env_from_args(args, err) : NULL;
    if (request->env && args_flag(args, "tty"))
        ask_for_terminal(request);
    return request->env ? 0 : -1;
}

int session_use_image_command(struct session *session, const json_t *sandbox, struct error *err)
{
    const json_t *entrypoint = json_object_get(sandbox, "entrypoint");

    if (!session->uses_entrypoint)
        return 0;
    if (json_array_size(session->argv) == 0)
        json_array_extend(session->argv, json_object_get(sandbox, "cmd"));
    for (size_t i = 0; i < json_array_size(entrypoint); i++)
        json_array_insert(session->argv, i, json_array_get(entrypoint, i));
    if (json_array_size(session->argv) == 0)
        return error_set(err, ERROR_INVALID,
                         "no command was given, and '%s' has no Entrypoint and no Cmd; put a "
                         "command after --, or import the image again if an older ramet did",
                         table_cell(sandbox, "from"));
    return 0;
}

void session_clear(struct session *session)
{
    json_decref(session->argv);
    json_decref(session->request.env);
    for (int i = 0; i < STREAM_COUNT; i++)
        if (session->kept[i])
            g_string_free(session->kept[i], TRUE);
}

struct watch {
    struct session *session;
    struct forwarder *forwarder;
};

static void on_started(void *data, int64_t pid)
{
    const struct watch *watch = data;

    if (watch->forwarder)
        forwarder_started(watch->forwarder, pid);
}

static int on_output(void *data, int stream, const void *bytes, size_t size, struct error *err)
{
    struct session *session = ((struct watch *)data)->session;
    GString *kept = session->kept[stream];
    size_t room = session->max_output - kept->len;

    if (!session->cli->json)
        return wait_write_all(stream == STREAM_STDOUT ? STDOUT_FILENO : STDERR_FILENO, bytes, size,
                              err);
    g_string_append_len(kept, bytes, (gssize)MIN(size, room));
    session->truncated[stream] = session->truncated[stream] || size > room;
    return 0;
}

static void on_dropped(void *data, int stream, int64_t size)
{
    struct session *session = ((struct watch *)data)->session;

    session->truncated[stream] = true;
    if (session->kept[stream]->len < session->max_output)
        session->dropped[stream] += size;
    if (!session->cli->json)
        output_notice(
            "%ld bytes of %s are missing here: the guest keeps only so much unread output", size,
            stream_names[stream]);
}

static void on_waiting(void *data, const char *reason)
{
    if (!((struct watch *)data)->session->cli->json)
        output_notice("the sandbox is waiting: %s", reason);
}

/* EPIPE means that a reader such as head(1) has had enough, which is not a failure of ramet. */
static int ignore_broken_pipe(struct session *session, int result, struct error *err)
{
    if (result < 0 && err->errnum == EPIPE)
        session->interrupted_by = SIGPIPE;
    return result < 0 && err->errnum != EPIPE ? -1 : 0;
}

int session_run(struct session *session, const struct target *target, struct error *err)
{
    struct client *client = session->cli->client;
    struct watch watch = { .session = session };
    const struct process_observer observer = { on_started, on_output, on_dropped, &watch,
                                               on_waiting };
    int64_t start_us = clock_monotonic_us();

    if (!session->request.detach &&
        !(watch.forwarder = forwarder_new(client, target, &session->request, err)))
        return -1;

    int result =
        client_process_start(client, target, &session->request, &observer, &session->result, err);
    if (watch.forwarder)
        session->interrupted_by = forwarder_finish(watch.forwarder);
    session->command_ms = clock_ms_since(start_us);

    session->unstarted =
        result < 0 && (err->kind == ERROR_NO_PROGRAM || err->kind == ERROR_CANNOT_RUN ||
                       err->kind == ERROR_NO_USER);
    if (session->unstarted)
        session->failure = *err;
    return session->unstarted ? 0 : ignore_broken_pipe(session, result, err);
}

int session_attach(struct session *session, const struct target *target, int64_t pid,
                   enum process_attach how, struct error *err)
{
    struct watch watch = { .session = session };
    const struct process_observer observer = { NULL, on_output, on_dropped, &watch, on_waiting };
    int64_t start_us = clock_monotonic_us();
    int result = client_process_attach(session->cli->client, target, pid, session->offsets, how,
                                       &observer, &session->result, err);

    session->command_ms = clock_ms_since(start_us);
    return ignore_broken_pipe(session, result, err);
}

int session_exit_status(const struct session *session)
{
    const struct process_result *result = &session->result;

    if (session->unstarted)
        return session->failure.kind == ERROR_NO_PROGRAM ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    if (session->interrupted_by)
        return 128 + session->interrupted_by;
    if (result->timed_out)
        return EXIT_TIMED_OUT;
    return result->signal ? 128 + result->signal : result->exit_code;
}

void session_explain(const struct session *session, const json_t *sandbox)
{
    g_autofree char *memory = text_size((uint64_t)json_get_int(sandbox, "memory_bytes"));

    if (session->unstarted)
        output_notice("%s", session->failure.message);
    if (session->result.timed_out)
        output_notice("the command timed out, and was ended with all that it had started");
    if (session->result.oom_killed)
        output_notice("the guest ran out of memory (%s) and killed a process of the command; "
                      "start a sandbox with more --memory",
                      memory);
}

static void add_stream(json_t *report, const struct session *session, int stream)
{
    const GString *kept = session->kept[stream];
    g_autofree char *flag = g_strconcat(stream_names[stream], "_truncated", NULL);
    g_autofree char *twin = g_strconcat(stream_names[stream], "_base64", NULL);
    g_autofree char *dropped = g_strconcat(stream_names[stream], "_dropped", NULL);
    g_autofree char *offset = g_strconcat(stream_names[stream], "_offset", NULL);
    size_t size =
        session->truncated[stream] ? text_whole_characters(kept->str, kept->len) : kept->len;
    json_t *text = json_stringn(kept->str, size);

    if (!text) {
        g_autofree char *valid = g_utf8_make_valid(kept->str, (gssize)kept->len);
        text = json_string(valid);
        size = kept->len;
        json_object_set_new(report, twin, json_base64(kept->str, kept->len));
    }
    json_object_set_new(report, stream_names[stream], text);
    json_object_set_new(report, flag, json_boolean(session->truncated[stream]));
    json_object_set_new(report, dropped, json_integer(session->dropped[stream]));
    json_object_set_new(
        report, offset,
        json_integer(session->offsets[stream] + session->dropped[stream] + (json_int_t)size));
}

json_t *session_json(const struct session *session)
{
    const struct process_result *result = &session->result;
    bool over = result->ended || session->unstarted;
    json_t *report =
        json_pack("{s:o, s:o, s:b, s:b}", "exit_code",
                  over ? json_integer(session_exit_status(session)) : json_null(), "signal",
                  result->signal ? json_integer(result->signal) : json_null(), "timed_out",
                  result->timed_out, "oom_killed", result->oom_killed);

    for (int i = 0; i < STREAM_COUNT; i++)
        add_stream(report, session, i);
    json_object_set_new(report, "timings_ms", json_pack("{s:f}", "command", session->command_ms));
    if (session->unstarted)
        json_object_set_new(report, "error", output_error_json(&session->failure));
    return report;
}
