/* E2B's process.Process service. What its messages lack is under "ramet" in them. */
#include "api/process_events.h"
#include "api/routes.h"
#include "base/text.h"

#include <signal.h>

#define TIMEOUT_MAX_MS (INT64_C(3650) * 86400 * 1000)

/* "Basic base64(NAME:)". Only the last colon ends the name, so "USER:GROUP" can be said. */
static char *read_user(const struct request *request, struct error *err)
{
    static const char scheme[] = "Basic ";
    const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *fallback = request->sandbox->profile.user;

    if (!header)
        return g_strdup(fallback ? fallback : "");

    g_autoptr(GBytes) decoded = g_ascii_strncasecmp(header, scheme, strlen(scheme)) == 0
                                    ? text_decode_base64(header + strlen(scheme))
                                    : NULL;
    if (!decoded || g_bytes_get_size(decoded) == 0) {
        error_set(err, ERROR_INVALID, "authorization must be Basic, with the user's name");
        return NULL;
    }

    char *user = g_strndup(g_bytes_get_data(decoded, NULL), g_bytes_get_size(decoded));
    char *colon = strrchr(user, ':');
    if (colon)
        *colon = '\0';
    return user;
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

static GPtrArray *read_environment(const struct profile *profile, const json_t *process,
                                   struct error *err)
{
    json_t *own = NULL;

    if (json_field_map(process, "envs", &own, err) < 0 || profile_check_env(own, err) < 0)
        return NULL;

    GPtrArray *entries = g_ptr_array_new_with_free_func(g_free);
    profile_add_environment(profile->env, entries);
    profile_add_environment(own, entries);
    g_ptr_array_add(entries, NULL);
    return entries;
}

static char *resolve_cwd(const struct profile *profile, const char *cwd)
{
    const char *base = profile->cwd ? profile->cwd : "/";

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
    const struct profile *profile = &request->sandbox->profile;
    struct command_spec spec = { 0 };
    struct event_options options;
    json_t *process = NULL;
    json_t *own = NULL;
    const char *asked_cwd = "";
    bool with_stdin = true;
    bool kill_on_disconnect = false;

    if (json_is_object(json_object_get(request->json, "pty")))
        return error_set(err, ERROR_UNSUPPORTED, "ramet does not support terminals");
    if (json_field_object(request->json, "process", &process, err) < 0 ||
        json_field_text(process, "cwd", &asked_cwd, err) < 0 ||
        json_field_flag(request->json, "stdin", &with_stdin, err) < 0 ||
        read_options(request, &own, &options, err) < 0 ||
        json_field_flag(own, "detach", &options.start_only, err) < 0 ||
        json_field_flag(own, "kill_on_disconnect", &kill_on_disconnect, err) < 0 ||
        read_time_limit(request, &spec.timeout_ms, err) < 0)
        return -1;

    g_autofree char *user = read_user(request, err);
    g_autofree char *cwd = resolve_cwd(profile, asked_cwd);
    g_autoptr(GPtrArray) argv = user ? read_argv(process, err) : NULL;
    g_autoptr(GPtrArray) environment = argv ? read_environment(profile, process, err) : NULL;
    AUTO(command_clear) struct command command = { 0 };
    if (!environment)
        return -1;

    spec.argv = (const char *const *)argv->pdata;
    spec.environment = (const char *const *)environment->pdata;
    spec.user = user;
    spec.cwd = cwd;
    spec.flags = with_stdin ? START_STDIN : 0;
    spec.detached = options.start_only;
    if (command_start(request->link, &spec, &command, err) < 0)
        return -1;
    command.kill_if_abandoned = kill_on_disconnect;
    return process_events_reply(request, &command, &options, err);
}

static int read_pid(const struct request *request, uint32_t *pid, struct error *err)
{
    int64_t value = 0;

    if (json_field_int(json_object_get(request->json, "process"), "pid", 1, UINT32_MAX, &value,
                       err) < 0)
        return -1;
    *pid = (uint32_t)value;
    return value ? 0 : error_set(err, ERROR_INVALID, "process.pid is required");
}

int handle_process_connect(struct request *request, struct error *err)
{
    AUTO(command_clear) struct command command = { 0 };
    struct event_options options;
    json_t *own = NULL;
    bool replay = false;
    bool hold = false;
    uint32_t pid;

    if (read_pid(request, &pid, err) < 0 || read_options(request, &own, &options, err) < 0 ||
        json_field_flag(own, "replay", &replay, err) < 0 ||
        json_field_flag(own, "hold", &hold, err) < 0 ||
        json_field_flag(own, "follow", &options.follow, err) < 0)
        return -1;
    command_attach(request->link, pid, replay ? 0 : OFFSET_NOW, hold, &command);
    return process_events_reply(request, &command, &options, err);
}

int handle_process_list(struct request *request, struct error *err)
{
    AUTO_JSON *commands = command_list(request->link, err);
    json_t *command;
    size_t i;

    if (!commands)
        return -1;

    json_t *processes = json_array();
    json_array_foreach (commands, i, command) {
        json_t *arguments = json_object_get(command, "argv");
        AUTO_JSON *program = json_incref(json_array_get(arguments, 0));

        json_array_remove(arguments, 0);
        json_array_append_new(processes, json_pack("{s:O, s:{s:O, s:O, s:{}, s:O}}", "pid",
                                                   json_object_get(command, "pid"), "config", "cmd",
                                                   program, "args", arguments, "envs", "cwd",
                                                   json_object_get(command, "cwd")));
    }
    return reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "processes", processes));
}

static int reply_done(struct request *request, int result)
{
    return result < 0 ? -1 : reply_json(request, MHD_HTTP_OK, json_object());
}

int handle_process_input(struct request *request, struct error *err)
{
    const char *encoded = json_get_text(json_object_get(request->json, "input"), "stdin");
    g_autoptr(GBytes) data = encoded ? text_decode_base64(encoded) : NULL;
    uint32_t pid;

    if (read_pid(request, &pid, err) < 0)
        return -1;
    if (!data)
        return error_set(err, ERROR_INVALID, "input.stdin must be base64");
    return reply_done(request, command_write(request->link, pid, g_bytes_get_data(data, NULL),
                                             g_bytes_get_size(data), request->socket, err));
}

int handle_process_close_stdin(struct request *request, struct error *err)
{
    uint32_t pid;

    if (read_pid(request, &pid, err) < 0)
        return -1;
    return reply_done(request, command_close_stdin(request->link, pid, err));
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
    if (read_pid(request, &pid, err) < 0 ||
        (!name && json_field_int(request->json, "signal", 1, NSIG - 1, &signal, err) < 0) ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "tree", &tree, err) < 0)
        return -1;
    if (!signal)
        return error_set(err, ERROR_INVALID,
                         "signal must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a number");
    return reply_done(request, command_signal(request->link, pid, (int)signal, tree, err));
}
