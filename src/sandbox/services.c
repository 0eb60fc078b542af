#include "sandbox/services.h"

#include "agent/command.h"
#include "agent/init.h"
#include "base/text.h"
#include "history/commands.h"

#include <sys/wait.h>

#define ENTRYPOINT_TAG "entrypoint"

enum {
    INIT_TIMEOUT_MS = 300 * 1000,
    ANSWER_MS = 120 * 1000,
    CHECK_PAUSE_MS = 500,
    TAIL_BYTES = 600,

    /* Docker's defaults for a health check, and our bounds on its times and retries. */
    USUAL_CHECK_MS = 30 * 1000,
    USUAL_RETRIES = 3,
    CHECK_MAX_MS = 1800 * 1000,
    RETRIES_MAX = 1000,
};

static struct wait wait_within(int64_t timeout_ms, int hangup_fd)
{
    return (struct wait){ wait_for_ms(timeout_ms).deadline_ms, hangup_fd };
}

int services_await_init(struct sandbox *sandbox, int hangup_fd, json_t *notes, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    const struct wait wait = wait_within(INIT_TIMEOUT_MS, hangup_fd);
    struct init_state init;

    if (!spec->init)
        return 0;

    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    if (!agent || init_call(agent, false, wait, &init, err) < 0)
        return -1;
    if (!init.started && spec->init == INIT_REQUIRED)
        return error_set(err, ERROR_INVALID,
                         "'%s' has no systemd 244 or later; install that, or start with --no-init",
                         spec->from);

    int result = init.started ? init_await(agent, wait, err) : 0;
    if (result < 0 && err->kind == ERROR_TIMEOUT)
        return error_set(
            err, ERROR_TIMEOUT,
            "systemd had not finished its boot after %d s; --no-init starts without it",
            INIT_TIMEOUT_MS / 1000);
    if (result > 0)
        json_array_append_new(notes, json_string("a unit has failed; see: systemctl --failed"));
    return result < 0 ? error_wrap(err, "wait for systemd (--no-init starts without it)") : 0;
}

/* Starts the array `words` with the sandbox's defaults, and notes it if `journal` is not NULL. */
static int start(struct agent_conn *agent, const struct spec *spec, const json_t *words,
                 struct command_spec launch, struct journal *journal, struct command *out,
                 struct error *err)
{
    g_autoptr(GPtrArray) environment = g_ptr_array_new_with_free_func(g_free);
    g_autofree const char **argv = g_new0(const char *, json_array_size(words) + 1);

    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    spec_add_environment(spec->env, environment);
    g_ptr_array_add(environment, NULL);
    launch.argv = argv;
    launch.environment = (const char *const *)environment->pdata;
    launch.user = spec->user;
    launch.cwd = spec->cwd;

    int64_t asked_ms = clock_wall_ms();
    if (command_start(agent, &launch, out, err) < 0)
        return -1;
    if (journal)
        commands_unfollow(journal, commands_note_start(journal, &launch, NULL, out->pid, asked_ms));
    return 0;
}

int64_t services_start_entrypoint(struct sandbox *sandbox, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    const struct command_spec launch = { .detached = true, .tag = ENTRYPOINT_TAG };
    AUTO(command_clear) struct command command = { 0 };

    if (!spec->entrypoint)
        return 0;

    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    if (!agent || start(agent, spec, spec->entrypoint, launch, sandbox->journal, &command, err) < 0)
        return error_wrap(err, "start the entrypoint");
    return command.pid;
}

/* Returns the check's command as a new array, or NULL if the image has no check. */
static json_t *check_command(const json_t *check)
{
    AUTO_JSON *test = json_copy(json_object_get(check, "Test"));
    const char *kind = json_string_value(json_array_get(test, 0));

    if (json_array_size(test) < 2)
        return NULL;
    if (strcmp(kind, "CMD-SHELL") == 0)
        return json_pack("[s, s, O]", "/bin/sh", "-c", json_array_get(test, 1));
    return strcmp(kind, "CMD") == 0 && json_array_remove(test, 0) == 0 ? TAKE(test) : NULL;
}

/* The configuration has nanoseconds, and 0 for the default. */
static int64_t duration_ms(const json_t *check, const char *name, int64_t usual_ms)
{
    int64_t ns = json_get_int(check, name);

    return ns > 0 ? CLAMP(ns / 1000000, 1, CHECK_MAX_MS) : usual_ms;
}

static void keep_tail(GString *tail, const void *data, size_t size)
{
    g_string_append_len(tail, data, (gssize)size);
    if (tail->len > TAIL_BYTES)
        g_string_erase(tail, 0, (gssize)(tail->len - TAIL_BYTES));
}

static int fail_with(const GString *tail, const char *what, struct error *err)
{
    g_autofree char *text = g_strchomp(text_printable(tail->str, (gssize)tail->len));

    return error_set(err, ERROR_CANNOT_RUN, "%s%s%s", what, *text ? ":\n" : "", text);
}

/* Status 0 is no failure, since the entrypoint may have left a daemon. */
static int check_entrypoint(struct command *entrypoint, GString *tail, struct wait wait,
                            struct error *err)
{
    for (size_t got = 1;
         got > 0 && !entrypoint->ended && clock_monotonic_ms() < wait.deadline_ms;) {
        AUTO(command_output_clear) struct command_output output = { 0 };

        if (command_read(entrypoint, READ_NO_WAIT, wait, &output, err) < 0)
            return -1;
        got = output.chunks[STREAM_STDOUT].size + output.chunks[STREAM_STDERR].size;
        for (int i = 0; i < STREAM_COUNT; i++)
            keep_tail(tail, output.chunks[i].data, output.chunks[i].size);
        if (!output.end || output.status == 0)
            continue;

        g_autofree char *how =
            WIFEXITED(output.status)
                ? g_strdup_printf("the entrypoint exited with status %d",
                                  WEXITSTATUS(output.status))
                : g_strdup_printf("signal %d killed the entrypoint", WTERMSIG(output.status));
        return fail_with(tail, how, err);
    }
    return 0;
}

/* Returns the check's wait status, and leaves the end of its output in `said`. */
static int run_check(struct agent_conn *agent, const struct spec *spec, const json_t *words,
                     int64_t timeout_ms, int hangup_fd, GString *said, struct error *err)
{
    AUTO(command_clear) struct command command = { 0 };
    g_autoptr(GString) output = g_string_new(NULL);

    if (start(agent, spec, words, (struct command_spec){ .timeout_ms = timeout_ms }, NULL, &command,
              err) < 0)
        return error_wrap(err, "start the health check");

    int status = command_collect(&command, wait_within(timeout_ms + ANSWER_MS, hangup_fd), output,
                                 output, err);
    keep_tail(g_string_truncate(said, 0), output->str, output->len);
    return status;
}

/* The check runs often, and gets as long to pass as Docker would take to call it unhealthy. */
static int await_health(struct sandbox *sandbox, int64_t pid, int hangup_fd, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    const json_t *check = json_object_get(spec->image_config, "Healthcheck");
    AUTO_JSON *words = pid ? check_command(check) : NULL;

    if (!words)
        return 0;

    int64_t retries = json_get_int(check, "Retries") > 0
                          ? MIN(json_get_int(check, "Retries"), RETRIES_MAX)
                          : USUAL_RETRIES;
    int64_t limit_ms =
        MIN(CHECK_MAX_MS, duration_ms(check, "StartPeriod", 0) +
                              retries * duration_ms(check, "Interval", USUAL_CHECK_MS));
    int64_t began_ms = clock_monotonic_ms();
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    AUTO(command_clear) struct command entrypoint = { 0 };
    g_autoptr(GString) printed = g_string_new(NULL);
    g_autoptr(GString) said = g_string_new(NULL);

    if (!agent)
        return -1;
    command_attach(agent, (uint32_t)pid, (const uint64_t[STREAM_COUNT]){ 0 }, false, &entrypoint);
    for (int64_t tries = 1;; tries++) {
        int status = run_check(agent, spec, words, duration_ms(check, "Timeout", USUAL_CHECK_MS),
                               hangup_fd, said, err);

        if (status <= 0)
            return status;
        if (check_entrypoint(&entrypoint, printed, wait_within(ANSWER_MS, hangup_fd), err) < 0)
            return -1;
        if (clock_monotonic_ms() - began_ms >= (tries >= retries ? limit_ms : CHECK_MAX_MS))
            break;
        g_usleep(CHECK_PAUSE_MS * G_TIME_SPAN_MILLISECOND);
    }

    g_autofree char *what = g_strdup_printf("the image's health check still failed after %g s",
                                            (double)limit_ms / 1000);
    return fail_with(said, what, err);
}

int64_t services_start(struct sandbox *sandbox, bool booted, int hangup_fd, json_t *notes,
                       struct error *err)
{
    if (booted && services_await_init(sandbox, hangup_fd, notes, err) < 0)
        return -1;

    int64_t pid = services_start_entrypoint(sandbox, err);
    return pid < 0 || await_health(sandbox, pid, hangup_fd, err) < 0 ? -1 : pid;
}
