/* Starting, finding and listing commands in E2B's process.Process. What its messages lack is under
 * "ramet" in them. */
#include "agent/shell.h"
#include "api/handlers/process_events.h"
#include "api/handlers/process_fields.h"
#include "api/handlers/views.h"
#include "base/text.h"
#include "daemon/routes.h"

#define TIMEOUT_MAX_MS (INT64_C(3650) * 86400 * 1000)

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
    spec_add_environment(request->sandbox->spec.env, entries);
    spec_add_environment(own, entries);
    g_ptr_array_add(entries, NULL);
    return entries;
}

static char *resolve_cwd(const struct spec *spec, const char *cwd)
{
    const char *base = spec->cwd ? spec->cwd : "/";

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
    const struct spec *spec = &request->sandbox->spec;
    struct command_spec launch = { 0 };
    struct event_options options;
    json_t *process = NULL;
    json_t *own = NULL;
    const char *asked_cwd = "";
    bool with_stdin = true;
    bool kill_on_disconnect = false;

    int terminal = process_fields_terminal(request->json, &launch.size, err);
    if (terminal < 0 || json_field_text(request->json, "tag", &launch.tag, err) < 0 ||
        json_field_object(request->json, "process", &process, err) < 0 ||
        json_field_text(process, "cwd", &asked_cwd, err) < 0 ||
        json_field_flag(request->json, "stdin", &with_stdin, err) < 0 ||
        read_options(request, &own, &options, err) < 0 ||
        json_field_flag(own, "detach", &options.start_only, err) < 0 ||
        json_field_flag(own, "kill_on_disconnect", &kill_on_disconnect, err) < 0 ||
        read_time_limit(request, &launch.timeout_ms, err) < 0)
        return -1;

    const char *user = request_user(request, err);
    g_autofree char *cwd = resolve_cwd(spec, asked_cwd);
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
    if ((own ? command_start : shell_start)(request->agent, &launch, &command, err) < 0)
        return -1;
    command.kill_if_abandoned = kill_on_disconnect;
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

    if (process_fields_pid(request, request->json, &pid, err) < 0 ||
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
    json_object_update(variables, request->sandbox->spec.env);
    return reply_json(request, MHD_HTTP_OK, variables);
}
