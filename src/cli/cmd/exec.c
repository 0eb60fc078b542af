/* exec, wait, kill, logs, ps and cp: the commands that work inside an existing sandbox. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "cli/session.h"
#include "client/control_plane.h"
#include "client/copy.h"

#include <signal.h>

enum { CONSOLE_POLL_MS = 300, CONSOLE_OVERLAP_BYTES = 512 };

static int parse_pid(const char *text, int64_t *pid, struct error *err)
{
    return text_parse_count(text, 1, UINT32_MAX, pid, err) < 0 ? error_wrap(err, "PID") : 0;
}

static int report(const struct session *session, const json_t *sandbox)
{
    AUTO_JSON *json = session->cli->json ? session_json(session) : NULL;

    if (json)
        output_json(json);
    else
        session_explain(session, sandbox);
    return session_exit_status(session);
}

static int run_exec(struct cli *cli, struct error *err)
{
    AUTO(session_clear) struct session session = { 0 };
    AUTO(target_clear) struct target target = { 0 };

    if (session_init_command(&session, cli, err) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *sandbox = cli_target(cli, cli->args.words[0], &target, err);
    if (!sandbox || session_run(&session, &target, err) < 0)
        return CLI_FAILED;
    if (!session.request.detach || session.unstarted)
        return report(&session, sandbox);

    AUTO_JSON *started = json_pack("{s:I}", "pid", (json_int_t)session.result.pid);
    if (cli->json)
        output_json(started);
    else
        output_line("%ld", session.result.pid);
    return 0;
}

/*
 * Attaches for `wait` and `logs`, whose arguments are ID and PID. Returns the command's exit
 * status.
 */
static int attach(struct cli *cli, enum process_attach how, struct error *err)
{
    AUTO(session_clear) struct session session = { 0 };
    AUTO(target_clear) struct target target = { 0 };
    int64_t pid;

    if (session_init(&session, cli, err) < 0 || parse_pid(cli->args.words[1], &pid, err) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *sandbox = cli_target(cli, cli->args.words[0], &target, err);
    if (!sandbox || session_attach(&session, &target, pid, how, err) < 0)
        return CLI_FAILED;
    return report(&session, sandbox);
}

static int run_wait(struct cli *cli, struct error *err)
{
    return attach(cli, ATTACH_LOSSLESS, err);
}

/* Prints the text that `now` adds to `*seen`. The daemon may have trimmed the log's start since. */
static void print_new_text(char **seen, const char *now)
{
    const char *old = *seen ? *seen : "";
    const char *tail = old + strlen(old) - MIN(strlen(old), CONSOLE_OVERLAP_BYTES);
    const char *fresh = now;

    if (g_str_has_prefix(now, old))
        fresh += strlen(old);
    else if (strstr(now, tail))
        fresh = strstr(now, tail) + strlen(tail);

    g_autofree char *safe = text_printable(fresh, -1);

    fputs(safe, stdout);
    fflush(stdout);
    g_free(*seen);
    *seen = g_strdup(now);
}

static int show_console(struct cli *cli, bool follow, struct error *err)
{
    g_autofree char *console = NULL;
    g_autofree char *vmm = NULL;

    if (!cli_client(cli, err))
        return CLI_FAILED;
    for (;; g_usleep(CONSOLE_POLL_MS * G_TIME_SPAN_MILLISECOND)) {
        AUTO_JSON *logs = client_sandbox_logs(cli->client, cli->args.words[0], err);

        if (!logs)
            return console && err->kind == ERROR_NOT_FOUND ? 0 : CLI_FAILED;

        bool last = !follow || json_get_flag(logs, "ended");
        if (!cli->json) {
            print_new_text(&console, json_get_text(logs, "console"));
            print_new_text(&vmm, json_get_text(logs, "vmm"));
        } else if (last) {
            output_json(logs);
        }
        if (last || ferror(stdout))
            return 0;
    }
}

static int run_logs(struct cli *cli, struct error *err)
{
    bool follow = args_flag(&cli->args, "follow");

    if (cli->args.word_count == 1)
        return show_console(cli, follow, err);

    int status = attach(cli, follow ? ATTACH_FOLLOW : ATTACH_SO_FAR, err);
    return MIN(status, 0);
}

static int parse_signal(const char *text, int *signal, struct error *err)
{
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    int64_t number;

    for (*signal = 1; *signal < NSIG; (*signal)++)
        if (sigabbrev_np(*signal) && g_ascii_strcasecmp(name, sigabbrev_np(*signal)) == 0)
            return 0;
    if (text_parse_count(text, 1, NSIG - 1, &number, err) < 0)
        return error_set(err, ERROR_INVALID, "'%s' is not a signal; write it as TERM or 15", text);
    *signal = (int)number;
    return 0;
}

static int run_kill(struct cli *cli, struct error *err)
{
    const char *name = args_text(&cli->args, "signal");
    AUTO(target_clear) struct target target = { 0 };
    int64_t pid;
    int signal;

    if (parse_pid(cli->args.words[1], &pid, err) < 0 ||
        parse_signal(name ? name : "KILL", &signal, err) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *sandbox = cli_target(cli, cli->args.words[0], &target, err);
    if (!sandbox || client_process_signal(cli->client, &target, pid, signal, err) < 0)
        return CLI_FAILED;

    AUTO_JSON *done = json_pack("{s:I, s:i}", "pid", (json_int_t)pid, "signal", signal);
    if (cli->json)
        output_json(done);
    return 0;
}

static int run_ps(struct cli *cli, struct error *err)
{
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *sandbox = cli_target(cli, cli->args.words[0], &target, err);
    AUTO_JSON *commands = sandbox ? client_process_list(cli->client, &target, err) : NULL;
    g_autoptr(GPtrArray) table = table_new();
    const json_t *command;
    size_t i;

    if (!commands)
        return CLI_FAILED;
    table_add(table, "PID", "COMMAND", NULL);
    json_array_foreach (commands, i, command) {
        const json_t *argv = json_object_get(command, "argv");
        g_autofree char *pid = g_strdup_printf("%ld", json_get_int(command, "pid"));
        g_autoptr(GString) line = g_string_new(NULL);

        for (size_t word = 0; word < json_array_size(argv); word++)
            g_string_append_printf(line, "%s ", json_string_value(json_array_get(argv, word)));
        table_add(table, pid, line->str, NULL);
    }
    return cli_print(cli, commands, table);
}

static const struct option_spec exec_options[] = {
    { "detach", 'd', NULL, "run in the background and print the pid" },
    { "hang-up", 0, NULL, NULL }, /* For the SSH server; see struct process_request. */
    { 0 },
};

static const struct option_spec kill_options[] = {
    { "signal", 's', "SIGNAL", "a name or a number (default: KILL)" },
    { 0 },
};

static const struct option_spec logs_options[] = {
    { "follow", 'f', NULL, "keep printing until the end" },
    { 0 },
};

const struct cli_command exec_command = {
    .name = "exec",
    .usage = "ID [OPTIONS] -- CMD...",
    .summary = "Run a command in a sandbox",
    .run = run_exec,
    .min_words = 1,
    .max_words = 1,
    .takes_rest = true,
    .passes_status = true,
    .options = { exec_options, session_options, session_env_options, session_output_options },
};

const struct cli_command wait_command = {
    .name = "wait",
    .usage = "ID PID",
    .summary = "Print a background command's output, and exit with its status",
    .run = run_wait,
    .min_words = 2,
    .max_words = 2,
    .passes_status = true,
    .options = { session_attach_options, session_output_options },
};

const struct cli_command kill_command = {
    .name = "kill",
    .usage = "ID PID [-s SIGNAL]",
    .summary = "Signal a command and all that it started",
    .run = run_kill,
    .min_words = 2,
    .max_words = 2,
    .options = { kill_options },
};

const struct cli_command logs_command = {
    .name = "logs",
    .usage = "ID [PID] [-f]",
    .summary = "Print a command's output, or the guest's console and the VMM's log",
    .run = run_logs,
    .min_words = 1,
    .max_words = 2,
    .options = { logs_options, session_attach_options, session_output_options },
};

const struct cli_command ps_command = {
    .name = "ps",
    .usage = "ID",
    .summary = "List the commands that are running in a sandbox",
    .run = run_ps,
    .min_words = 1,
    .max_words = 1,
};

/*
 * Returns the PATH of "ID:PATH". Returns NULL for a host path, which has no colon, has a slash
 * before the colon, or starts with a dot.
 */
static const char *guest_path(const char *word)
{
    size_t length = strcspn(word, ":/");

    return length > 0 && word[length] == ':' && word[0] != '.' ? word + length + 1 : NULL;
}

static int run_cp(struct cli *cli, struct error *err)
{
    char **words = cli->args.words;
    const char *from_guest = guest_path(words[0]);
    const char *to_guest = guest_path(words[1]);
    AUTO(status_line_clear) struct status_line status = status_line_new("copying", true);
    const struct copy copy = {
        .source = from_guest ? from_guest : words[0],
        .destination = to_guest ? to_guest : words[1],
        .follow = args_flag(&cli->args, "follow-link"),
        .user = args_text(&cli->args, "user"),
        .make_parents = args_flag(&cli->args, "parents"),
        .tick = status_line_tick,
        .data = &status,
    };

    if (!from_guest == !to_guest) {
        error_set(err, ERROR_INVALID,
                  "exactly one of SRC and DST must be ID:PATH; start a host path that holds a "
                  "colon with ./");
        return CLI_BAD_USAGE;
    }
    if (!*copy.source || !*copy.destination || !strcmp(words[0], "-") || !strcmp(words[1], "-")) {
        error_set(err, ERROR_INVALID,
                  "SRC and DST must be paths; write ID:. for the working directory, and use "
                  "'exec -i' with tar for a stream");
        return CLI_BAD_USAGE;
    }

    const char *word = from_guest ? words[0] : words[1];
    g_autofree char *reference = g_strndup(word, strcspn(word, ":"));
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *sandbox = cli_target(cli, reference, &target, err);
    if (!sandbox || (from_guest ? copy_out : copy_in)(cli->client, &target, &copy, err) < 0)
        return error_wrap(err, "copy %s to %s", words[0], words[1]);

    AUTO_JSON *done =
        json_pack("{s:o, s:o}", "source", json_text(words[0]), "destination", json_text(words[1]));
    if (cli->json)
        output_json(done);
    return 0;
}

static const struct option_spec cp_options[] = {
    { "follow-link", 'L', NULL, "if SRC is a link, copy what it points to" },
    { "parents", 0, NULL, "create the missing folders above DST" },
    { "user", 'u', "NAME", "the owner of new files in the guest (default: the image's user)" },
    { 0 },
};

const struct cli_command cp_command = {
    .name = "cp",
    .usage = "SRC DST",
    .summary = "Copy a file or folder; one side is ID:PATH",
    .run = run_cp,
    .min_words = 2,
    .max_words = 2,
    .options = { cp_options },
};
