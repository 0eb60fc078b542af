#include "guest/agent/hooks.h"

#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/command_ops.h"
#include "guest/agent/init.h"

#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define HOOKS_DIR "/etc/ramet/hooks"
#define RUNNING "running "

enum { TAIL_BYTES = 600 };

bool hooks_exist(const char *event)
{
    IN_WORKLOADS_ROOT;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), HOOKS_DIR "/%s.d", event);
    return access(path, F_OK) == 0;
}

static int run_one(char *path, struct error *err)
{
    char *const argv[] = { path, NULL };
    posix_spawn_file_actions_t actions;
    pid_t pid;
    int status;

    dprintf(STDOUT_FILENO, RUNNING "%s\n", path);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    int errnum = posix_spawn(&pid, path, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);

    if (errnum || waitpid(pid, &status, 0) < 0)
        return error_sys(err, errnum ? errnum : errno, "could not be started");
    if (WIFSIGNALED(status))
        return error_set(err, ERROR_CANNOT_RUN, "was killed by signal %d", WTERMSIG(status));
    return status ? error_set(err, ERROR_CANNOT_RUN, "exited with status %d", WEXITSTATUS(status))
                  : 0;
}

int hooks_run(const char *event, struct error *err)
{
    AUTO(globfree) glob_t found = { 0 };
    char pattern[PATH_MAX];
    struct stat status;

    if (strcmp(event, HOOKS_BEFORE_CAPTURE) != 0 && init_hide(err) < 0)
        return -1;
    /* The pattern leaves out hidden files and an editor's backups. */
    snprintf(pattern, sizeof(pattern), HOOKS_DIR "/%s.d/*[!~]", event);
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];

        if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || access(path, X_OK) < 0) {
            dprintf(STDOUT_FILENO, "%s is not an executable file, and was left out\n", path);
        } else if (run_one(path, err) < 0) {
            dprintf(STDOUT_FILENO, RUNNING "%s %s\n", path, err->message);
            return error_set(err, ERROR_CANNOT_RUN, "%s", "");
        }
    }
    return 0;
}

/* Copies the end of a stream's log to `text`, without its trailing newlines. */
static void read_tail(const struct output *output, char *text, size_t size)
{
    AUTO(writer_clear) struct writer chunk = { 0 };
    size_t count;

    output_put(output, output->total < size ? 0 : output->total - size + 1, PROTOCOL_CHUNK_BYTES,
               &chunk);

    struct reader fields = { .data = chunk.data, .size = chunk.size };
    get_u64(&fields);
    const uint8_t *data = get_bytes(&fields, &count);
    while (count > 0 && data[count - 1] == '\n')
        count--;
    snprintf(text, size, "%.*s", (int)count, (const char *)data);
}

static int conclude(const struct command *command, uint64_t timeout_ms, struct writer *reply,
                    struct error *err)
{
    char lines[PATH_MAX];
    char said[TAIL_BYTES];
    const char *last = "the hooks";

    read_tail(&command->outputs[STREAM_STDOUT], lines, sizeof(lines));
    read_tail(&command->outputs[STREAM_STDERR], said, sizeof(said));
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, RUNNING, strlen(RUNNING)) == 0)
            last = line + strlen(RUNNING);
        else if (line[0] == '/')
            put_text(reply, line);
    }

    if (command->failure)
        return error_set(err, ERROR_CANNOT_RUN, "%s", command->failure->message);
    if (command->end & END_TIMED_OUT)
        return error_set(err, ERROR_LIMIT, "%s had not ended when the hooks' %g s ran out%s%s",
                         last, (double)timeout_ms / 1000, *said ? ": " : "", said);
    if (command->status)
        return error_set(err, ERROR_CANNOT_RUN, "%s%s%s%s", last,
                         WIFSIGNALED(command->status) ? " was killed" : "", *said ? ": " : "",
                         said);
    return 0;
}

int hooks_op(struct commands *commands, struct reader *args, struct writer *reply,
             struct error *err)
{
    struct command_request request = {
        .flags = START_HELPER, .beside_workload = true, .user = "", .cwd = ""
    };

    request.key = get_u64(args);
    request.timeout_ms = get_u64(args);
    const char *const argv[] = { "hooks", get_text(args), NULL };
    request.argv = argv;
    request.environment = argv + 2;
    if (reader_check(args, err) < 0)
        return -1;

    struct command *command = commands_find(commands, request.key);
    if (!command && !hooks_exist(argv[1]))
        return 0;
    if (!command && !(command = commands_start(commands, &request, err)))
        return -1;
    if (!(command->end & END_EXITED))
        return OP_WAITS;
    if (command->cgroup && !command->killed)
        command_kill(command);
    if (command->cgroup || command->failure_fd >= 0)
        return OP_WAITS;

    command->delivered_ms = clock_monotonic_ms();
    return conclude(command, request.timeout_ms, reply, err);
}
