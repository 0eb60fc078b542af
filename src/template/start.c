#include "template/start.h"

#include "agent/port.h"
#include "template/build_log.h"

#define UNTOLD_READY "sleep 20" /* E2B's wait for a start command without a ready command */

enum { PAUSE_MS = 250 };

/* The SDKs' waitForPort needs the program ss, which few images have. 0 for any other command. */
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

static bool listens(const struct build_sandbox *build_sandbox, int port)
{
    AUTO(command_clear) struct command connection = { 0 };
    g_autoptr(GByteArray) said = g_byte_array_new();
    struct error ignored;

    return port && port_open(build_sandbox->agent, port, build_sandbox->progress->hangup_fd,
                             &connection, said, &ignored) == 0;
}

/* Returns 1 if it is ready. With 0, `err` says what the ready command said. */
static int ask(struct build_sandbox *build_sandbox, const struct script *ready, struct wait wait,
               struct error *err)
{
    AUTO(build_log_clear) struct build_log build_log = { 0 };
    int port = awaited_port(ready->text);

    if (listens(build_sandbox, port))
        return 1;
    if (build_sandbox_start_script(build_sandbox, ready, &build_log.command, err) < 0 ||
        build_log_read_all(&build_log, wait, err) < 0)
        return -1;
    if (build_log_result(&build_log, err) == 0)
        return 1;
    if (port)
        error_set(err, err->kind, "nothing listens on port %d", port);
    return 0;
}

/* One that ends with status 0 may have left a daemon. */
static int check_started(struct build_log *started, struct wait wait, struct error *err)
{
    if (started->command.agent && !started->end &&
        build_log_read(started, READ_NO_WAIT, wait, err) < 0)
        return -1;
    return build_log_result(started, err) < 0 ? error_wrap(err, "the start command") : 0;
}

static int await_ready(struct build_sandbox *build_sandbox, struct build_log *started,
                       const struct script *ready, struct error *err)
{
    int64_t limit_ms = build_sandbox->supervisor->config->build_ready_timeout_ms;
    const struct wait wait = build_sandbox_wait(build_sandbox, limit_ms);
    struct error said = { .message = "it has not ended" };

    for (bool first = true;; first = false) {
        int answer = ask(build_sandbox, ready, wait, err);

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
            progress_report(build_sandbox->progress, "not ready yet: %s", said.message);
        g_usleep(PAUSE_MS * G_TIME_SPAN_MILLISECOND);
    }
}

int start_run(struct build_sandbox *build_sandbox, const json_t *start, struct error *err)
{
    AUTO(build_log_clear) struct build_log started = { .progress = build_sandbox->progress };
    struct script script = { .text = json_get_text(start, "command"),
                             .user = json_get_text(start, "user"),
                             .cwd = json_get_text(start, "cwd") };
    const char *ready = json_get_text(start, "ready");

    if (!script.text && !ready)
        return 0;
    if (script.text) {
        progress_report(build_sandbox->progress, "starting: %.200s", script.text);
        if (build_sandbox_start_script(build_sandbox, &script, &started.command, err) < 0)
            return error_wrap(err, "the start command");
    }
    script.text = ready ? ready : UNTOLD_READY;
    progress_report(build_sandbox->progress, "waiting for: %.200s", script.text);
    return await_ready(build_sandbox, &started, &script, err);
}
