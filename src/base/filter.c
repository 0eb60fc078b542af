#include "base/filter.h"

#include "base/file.h"
#include "base/process.h"
#include "base/scope.h"

enum { TIMEOUT_MS = 120 * 1000, OUTPUT_MAX_BYTES = 1024 * 1024 * 1024 };
enum { FD_INPUT, FD_OUTPUT, FD_ERRORS, FD_SECOND_INPUT, FD_COUNT };

static void close_all(int (*fds)[FD_COUNT])
{
    for (int i = 0; i < FD_COUNT; i++)
        closep(&(*fds)[i]);
}

static char **environment(void)
{
    g_auto(GStrv) names = g_listenv();
    char **variables = g_environ_setenv(g_get_environ(), "LC_ALL", "C", TRUE);

    for (char **name = names; *name; name++)
        if (g_str_has_prefix(*name, "GIT_"))
            variables = g_environ_unsetenv(variables, *name);
    return variables;
}

static GBytes *read_back(int fd, const char *name, struct error *err)
{
    lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, name, OUTPUT_MAX_BYTES, err);
}

GBytes *filter_run(const struct filter *filter, struct error *err)
{
    GBytes *const contents[FD_COUNT] = {
        [FD_INPUT] = filter->inputs[0], [FD_SECOND_INPUT] = filter->inputs[1]
    };
    AUTO(close_all) int fds[FD_COUNT] = { -1, -1, -1, -1 };
    AUTO(process_kill) struct process process = PROCESS_NONE;
    g_autofree char *path = process_find(filter->argv[0], filter->package, err);
    g_auto(GStrv) variables = environment();
    const struct process_spec spec = { .path = path,
                                       .argv = filter->argv,
                                       .environment = variables,
                                       .fds = fds,
                                       .fd_count = FD_COUNT,
                                       .cwd = filter->cwd };

    for (int i = 0; path && i < FD_COUNT; i++) {
        size_t size = 0;
        const void *data = contents[i] ? g_bytes_get_data(contents[i], &size) : NULL;

        if ((fds[i] = file_anonymous("text", data, size, err)) < 0)
            return NULL;
    }
    if (!path || process_spawn(&spec, &process, err) < 0)
        return NULL;
    if (wait_fd(wait_for_ms(TIMEOUT_MS), process.pidfd, POLLIN, err) < 0) {
        error_wrap(err, "%s", filter->argv[0]);
        return NULL;
    }
    if (process_exited_within(&process, filter->highest_status))
        return read_back(fds[FD_OUTPUT], filter->argv[0], err);

    g_autoptr(GBytes) errors = read_back(fds[FD_ERRORS], filter->argv[0], err);
    if (errors)
        error_set(err, ERROR_CANNOT_RUN, "%s failed: %.500s", filter->argv[0],
                  (const char *)g_bytes_get_data(errors, NULL));
    return NULL;
}
