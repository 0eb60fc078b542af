#include "template/steps.h"

#include "agent/port.h"
#include "base/tenant.h"
#include "base/text.h"
#include "template/build_sandbox.h"
#include "template/copy.h"
#include "template/plan.h"

#include <signal.h>

#define DEFAULT_READY "sleep 20" /* E2B's wait for a start command without a ready command */

enum { PAUSE_MS = 250, DESCRIPTION_MAX_BYTES = 200 };

bool step_is_kept(const json_t *step)
{
    return step_kind(step) == STEP_RUN || step_kind(step) == STEP_COPY;
}

char *step_describe(const json_t *step)
{
    g_autoptr(GString) text = g_string_new(json_get_text(step, "type"));
    size_t count = json_array_size(json_object_get(step, "args"));
    enum step_kind kind = step_kind(step);

    for (size_t i = 0; i < (kind == STEP_ENV    ? count
                            : kind == STEP_COPY ? 2
                                                : 1);
         i += kind == STEP_ENV ? 2 : 1)
        g_string_append_printf(text, " %s", step_argument(step, i));
    if (text->len > DESCRIPTION_MAX_BYTES)
        g_string_append(
            g_string_truncate(text, text_whole_characters(text->str, DESCRIPTION_MAX_BYTES)),
            "...");
    return text_printable(g_strdelimit(text->str, "\n", ' '), -1);
}

/* Expands an argument with the variables that a command would find in its environment. */
static char *expand_argument(const struct build_sandbox *sandbox, const json_t *step, size_t index,
                             struct error *err)
{
    AUTO_JSON *variables =
        json_pack("{s:s, s:o, s:s%}", "PATH", DEFAULT_PATH, "HOME", json_text(sandbox->home),
                  "USER", sandbox->user, strcspn(sandbox->user, ":"));

    json_object_update(variables, sandbox->env);
    return expand_variables(step_argument(step, index), variables, err);
}

/* Returns an argument as an absolute path, which ends with a slash if a folder was meant. */
static char *resolve_path(const struct build_sandbox *sandbox, const json_t *step, size_t index,
                          struct error *err)
{
    g_autofree char *given = expand_argument(sandbox, step, index, err);

    if (!given)
        return NULL;

    bool at_home = strcmp(given, "~") == 0 || g_str_has_prefix(given, "~/");
    g_autofree char *relative = g_strconcat(at_home ? "." : "", given + at_home, NULL);
    g_autofree char *path =
        g_canonicalize_filename(relative, sandbox->cwd && !at_home ? sandbox->cwd : sandbox->home);
    return g_strconcat(
        path,
        path[1] && g_regex_match_simple("/\\z|(^|/)\\.\\z", relative, G_REGEX_RAW, 0) ? "/" : "",
        NULL);
}

static int run_copy(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    g_autofree char *destination = resolve_path(sandbox, step, 1, err);
    g_autofree char *owner = destination ? expand_argument(sandbox, step, 2, err) : NULL;
    const char *mode = step_argument(step, 3);
    const struct digest hash = tenant_digest(sandbox->tenant, json_get_text(step, "filesHash"));
    const struct copy_step copy = {
        .hash = hash.hex,
        .source = step_argument(step, 0),
        .destination = destination,
        .owner = owner && *owner ? owner : sandbox->user,
        .mode = *mode ? (int)strtol(mode, NULL, 8) : -1,
    };

    return owner ? copy_step_run(sandbox, &copy, err) : -1;
}

int script_run(struct build_sandbox *sandbox, const struct script *script, struct error *err)
{
    int64_t limit_ms = sandbox->supervisor->config->build_step_timeout_ms;
    AUTO(build_log_clear) struct build_log log = { .progress = sandbox->progress };
    struct error ignored;

    if (build_sandbox_start_script(sandbox, script, &log.command, err) < 0)
        return -1;
    if (build_log_read_all(&log, build_sandbox_wait(sandbox, limit_ms), err) < 0)
        return err->kind != ERROR_TIMEOUT
                   ? -1
                   : error_set(
                         err, ERROR_TIMEOUT,
                         "it took over %ld s; that is step_timeout under [builds] in config.ini",
                         limit_ms / 1000);
    /* Kill what the command left running, which the next step would not find after a cache hit. */
    command_signal(sandbox->agent, log.command.pid, SIGKILL, true, &ignored);
    return build_log_result(&log, err);
}

static int run_command(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    const char *user = step_argument(step, 1);
    const struct script script = { .text = step_argument(step, 0), .user = *user ? user : NULL };

    return script_run(sandbox, &script, err);
}

/* As with Docker, no value sees a variable that the same step sets. */
static int set_variables(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    AUTO_JSON *env = json_copy(sandbox->env);

    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        g_autofree char *value = expand_argument(sandbox, step, i + 1, err);

        if (!value || json_object_set_new(env, step_argument(step, i), json_text(value)) < 0 ||
            spec_check_variables(env, err) < 0)
            return -1;
    }
    return json_object_update(sandbox->env, env);
}

static int set_folder(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    g_autofree char *path = resolve_path(sandbox, step, 0, err);
    AUTO(command_clear) struct command helper = { 0 };

    if (!path ||
        build_sandbox_start_helper(sandbox, (const char *[]){ "mkdir", path, NULL }, sandbox->user,
                                   &helper, err) < 0 ||
        (build_sandbox_end_helper(sandbox, &helper, NULL, err) < 0 && err->kind != ERROR_EXISTS))
        return -1;
    g_free(sandbox->cwd);
    sandbox->cwd = g_canonicalize_filename(path, "/");
    return 0;
}

static int set_user(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    g_autofree char *user = expand_argument(sandbox, step, 0, err);

    if (user && !*user)
        return error_set(err, ERROR_INVALID, "the name is empty");
    return user ? build_sandbox_set_user(sandbox, user, err) : -1;
}

int step_run(struct build_sandbox *sandbox, const json_t *step, struct error *err)
{
    static int (*const runners[])(struct build_sandbox * sandbox, const json_t *step,
                                  struct error *err) = {
        [STEP_COPY] = run_copy,      [STEP_RUN] = run_command, [STEP_ENV] = set_variables,
        [STEP_WORKDIR] = set_folder, [STEP_USER] = set_user,
    };

    return runners[step_kind(step)](sandbox, step, err);
}

/*
 * Returns the port that the SDKs' waitForPort command waits for, or 0 for any other command. That
 * command needs the program ss, which few images have.
 */
static int awaited_port(const char *ready)
{
    g_autoptr(GRegex) form = g_regex_new("^(?|\\[ -n \"\\$\\(ss -Htuln sport = :(\\d{1,5})\\)\" "
                                         "\\]|ss -tuln \\| grep :(\\d{1,5}))\\z",
                                         0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *number =
        g_regex_match(form, ready, 0, &match) ? g_match_info_fetch(match, 1) : NULL;

    return number ? (int)strtol(number, NULL, 10) : 0;
}

static bool listens(const struct build_sandbox *sandbox, int port)
{
    AUTO(command_clear) struct command connection = { 0 };
    g_autoptr(GByteArray) said = g_byte_array_new();
    struct error ignored;

    return port && port_open(sandbox->agent, port, sandbox->progress->hangup_fd, &connection, said,
                             &ignored) == 0;
}

/* Runs the ready command once. Returns 1 if ready, or 0 with the command's output in `err`. */
static int probe_ready(struct build_sandbox *sandbox, const struct script *ready, struct wait wait,
                       struct error *err)
{
    AUTO(build_log_clear) struct build_log log = { 0 };
    int port = awaited_port(ready->text);

    if (listens(sandbox, port))
        return 1;
    if (build_sandbox_start_script(sandbox, ready, &log.command, err) < 0 ||
        build_log_read_all(&log, wait, err) < 0)
        return -1;
    if (build_log_result(&log, err) == 0)
        return 1;
    if (port)
        error_set(err, err->kind, "nothing listens on port %d", port);
    return 0;
}

/* Fails if the start command has failed. Status 0 is fine: the command may have left a daemon. */
static int check_started(struct build_log *started, struct wait wait, struct error *err)
{
    if (started->command.agent && !started->end &&
        build_log_read(started, READ_NO_WAIT, wait, err) < 0)
        return -1;
    return build_log_result(started, err) < 0 ? error_wrap(err, "the start command") : 0;
}

static int await_ready(struct build_sandbox *sandbox, struct build_log *started,
                       const struct script *ready, struct error *err)
{
    int64_t limit_ms = sandbox->supervisor->config->build_ready_timeout_ms;
    const struct wait wait = build_sandbox_wait(sandbox, limit_ms);
    struct error said = { .message = "it has not ended" };

    for (bool first = true;; first = false) {
        int answer = probe_ready(sandbox, ready, wait, err);

        if (answer == 0)
            said = *err;
        if (answer >= 0 && check_started(started, wait, err) < 0)
            answer = -1;
        if (answer < 0 && err->kind == ERROR_TIMEOUT)
            return error_set(err, ERROR_TIMEOUT,
                             "it was not ready in %ld s, which is ready_timeout under [builds] in "
                             "config.ini; the ready command: %s",
                             limit_ms / 1000, said.message);
        if (answer != 0)
            return MIN(answer, 0);
        if (first && !awaited_port(ready->text))
            progress_report(sandbox->progress, "not ready yet: %s", said.message);
        g_usleep(PAUSE_MS * G_TIME_SPAN_MILLISECOND);
    }
}

int start_run(struct build_sandbox *sandbox, const json_t *start, struct error *err)
{
    AUTO(build_log_clear) struct build_log started = { .progress = sandbox->progress };
    struct script script = { .text = json_get_text(start, "command"),
                             .user = json_get_text(start, "user"),
                             .cwd = json_get_text(start, "cwd") };
    const char *ready = json_get_text(start, "ready");

    if (!script.text && !ready)
        return 0;
    if (script.text) {
        progress_report(sandbox->progress, "starting: %.200s", script.text);
        if (build_sandbox_start_script(sandbox, &script, &started.command, err) < 0)
            return error_wrap(err, "the start command");
    }
    script.text = ready ? ready : DEFAULT_READY;
    progress_report(sandbox->progress, "waiting for: %.200s", script.text);
    return await_ready(sandbox, &started, &script, err);
}

int start_again(struct supervisor *supervisor, struct sandbox *sandbox, const json_t *start,
                const struct progress *progress, struct error *err)
{
    AUTO(build_sandbox_close)
    struct build_sandbox borrowed = { .supervisor = supervisor, .progress = progress };

    return build_sandbox_attach(&borrowed, sandbox, err) < 0 ? -1
                                                             : start_run(&borrowed, start, err);
}
