#include "sandbox/issuer.h"

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>

enum { ERRORS_MAX_BYTES = 64 * 1024, QUOTE_MAX_BYTES = 300, HIDDEN_RUN_BYTES = 6 };

static char **environment_for(const json_t *row)
{
    g_autofree char *epoch = g_strdup_printf("%ld", json_get_int(row, "epoch"));
    const char *parent = json_get_text(row, "parent");
    const char *const variables[][2] = {
        { "RAMET_CREDENTIAL", json_get_text(row, "name") },
        { "RAMET_CREDENTIAL_ID", json_get_text(row, "id") },
        { "RAMET_SANDBOX_ID", json_get_text(row, "sandbox") },
        { "RAMET_SANDBOX_PARENT", parent ? parent : "" },
        { "RAMET_SANDBOX_EPOCH", epoch },
    };
    char **environment = g_get_environ();

    for (size_t i = 0; i < COUNT_OF(variables); i++)
        environment = g_environ_setenv(environment, variables[i][0], variables[i][1], TRUE);
    return environment;
}

static int open_pipe(int *ours, int *theirs)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

/*
 * Reads the command's output until the command itself has ended. A process that the command left in
 * the background may keep the pipes open for longer.
 */
static int collect(const struct process *child, const int pipes[2], GString *kept[2],
                   struct wait wait, struct error *err)
{
    struct pollfd fds[] = { { pipes[0], POLLIN, 0 },
                            { pipes[1], POLLIN, 0 },
                            { child->pidfd, POLLIN, 0 } };
    char block[ERRORS_MAX_BYTES];

    while (!fds[2].revents) {
        if (wait_poll(wait, fds, COUNT_OF(fds), err) < 0 || clock_monotonic_ms() > wait.deadline_ms)
            return -1;
        for (int i = 0; i < 2; i++) {
            ssize_t count = read(pipes[i], block, sizeof(block));

            if (count == 0)
                fds[i].fd = -1;
            if (count > 0 && kept[i]->len < ERRORS_MAX_BYTES)
                g_string_append_len(kept[i], block, count);
        }
    }
    return 0;
}

/* The last line of `errors`, with every run of bytes that also stands in the secret hidden. */
static char *quote(GString *errors, const char *secret, size_t size)
{
    const char *newline = strrchr(g_strchomp(errors->str), '\n');
    g_autofree char *line = g_strndup(newline ? newline + 1 : errors->str, QUOTE_MAX_BYTES);
    g_autofree char *hidden = g_strdup(line);

    while (size > 0 && g_ascii_isspace(secret[size - 1]))
        size--;
    for (size_t at = 0, run = MIN(size, HIDDEN_RUN_BYTES); run > 0 && at + run <= strlen(line);
         at++)
        if (memmem(secret, size, line + at, run))
            memset(hidden + at, '*', run);
    return text_printable(hidden, -1);
}

static int run(const struct issuer_call *call, int input, GString *output, GString *errors,
               struct error *err)
{
    AUTO(process_kill) struct process child = PROCESS_NONE;
    g_auto(GStrv) environment = environment_for(call->row);
    g_auto(GStrv) argv = NULL;
    AUTO(closep) int out = -1;
    AUTO(closep) int errors_out = -1;
    int fds[] = { input, -1, -1 };
    char how[64] = "";

    if (!g_shell_parse_argv(call->command, NULL, &argv, NULL))
        return error_set(err, ERROR_INVALID, "cannot be split into words");

    g_autofree char *path =
        strchr(argv[0], '/') ? g_strdup(argv[0]) : g_find_program_in_path(argv[0]);
    const struct process_spec spec = { .path = path,
                                       .argv = (const char *const *)argv,
                                       .environment = environment,
                                       .fds = fds,
                                       .fd_count = 3,
                                       .cwd = call->cwd };
    if (!path)
        return error_set(err, ERROR_INVALID, "%s is not on the daemon's PATH", argv[0]);
    int result = open_pipe(&out, &fds[1]) < 0 || open_pipe(&errors_out, &fds[2]) < 0
                     ? error_sys(err, errno, "create a pipe")
                     : process_spawn(&spec, &child, err);
    closep(&fds[1]);
    closep(&fds[2]);
    if (result < 0)
        return -1;

    if (collect(&child, (int[]){ out, errors_out }, (GString *[]){ output, errors },
                wait_for_ms(call->timeout_ms), err) < 0) {
        kill(-child.pid, SIGKILL);
        return error_set(err, ERROR_UNAVAILABLE, "%s had not ended after %g s", argv[0],
                         (double)call->timeout_ms / 1000);
    }
    if (process_succeeded(&child))
        return 0;
    process_ended(&child, 0, how, sizeof(how));
    return error_set(err, ERROR_UNAVAILABLE, "%s %s", argv[0], how);
}

static int failed(const char *which, GString *errors, const char *secret, size_t size,
                  struct error *err)
{
    g_autofree char *said = quote(errors, secret, size);

    return error_set(err, ERROR_UNAVAILABLE, "the %s command failed: %s%s%s", which, err->message,
                     *said ? ": " : "", said);
}

int issuer_issue(const struct issuer_call *call, GString *secret, struct error *err)
{
    g_autoptr(GString) errors = g_string_new(NULL);

    if (run(call, -1, secret, errors, err) < 0)
        return failed("issue", errors, secret->str, secret->len, err);
    if (secret->len == strspn(secret->str, " \t\r\n"))
        return error_set(err, ERROR_UNAVAILABLE, "the issue command printed nothing");
    if (secret->len > CREDENTIAL_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "the issue command printed over %d bytes",
                         CREDENTIAL_MAX_BYTES);
    return 0;
}

int issuer_revoke(const struct issuer_call *call, const void *secret, size_t size,
                  struct error *err)
{
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GString) errors = g_string_new(NULL);
    AUTO(closep) int input = file_anonymous("credential", secret, size, err);

    if (input < 0)
        return -1;
    lseek(input, 0, SEEK_SET);
    return run(call, input, output, errors, err) < 0 ? failed("revoke", errors, secret, size, err)
                                                     : 0;
}
