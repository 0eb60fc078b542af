#include "client/autostart.h"

#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/socket.h"
#include "config/home.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    START_TIMEOUT_MS = 300 * 1000, /* The daemon adopts running sandboxes before it answers. */
    RETRY_MS = 20,
    LOG_ROTATE_BYTES = 8 * 1024 * 1024,
    REPORT_MAX_BYTES = 64 * 1024,
};

static int open_log(int dir, struct error *err)
{
    struct stat status;

    if (fstatat(dir, HOME_LOG, &status, 0) == 0 && status.st_size > LOG_ROTATE_BYTES)
        renameat(dir, HOME_LOG, dir, HOME_LOG ".1");

    int fd = openat(dir, HOME_LOG, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 ? error_sys(err, errno, "open " HOME_LOG) : fd;
}

/* The daemon closes the pipe once it is serving. If it cannot serve, it first writes the reason. */
static int await_report(int pipe, const char *home, struct wait wait, struct error *err)
{
    if (wait_fd(wait, pipe, POLLIN, err) < 0)
        return error_wrap(err, "start the daemon (see %s/" HOME_LOG ")", home);

    g_autoptr(GBytes) report = file_read_fd(pipe, "the daemon's report", REPORT_MAX_BYTES, err);
    if (!report || g_bytes_get_size(report) == 0)
        return report ? 0 : -1;
    AUTO_JSON *failure =
        json_decode_object(g_bytes_get_data(report, NULL), g_bytes_get_size(report), err);
    return failure ? json_to_error(failure, err) : -1;
}

static int spawn_daemon(int dir, const char *home, struct wait wait, struct error *err)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    const char *const argv[] = { self ? self : "ramet", "serve", "--ready-fd", "3", NULL };
    AUTO(closep) int log = open_log(dir, err);
    AUTO(closep) int cwd = open(".", O_PATH | O_CLOEXEC);
    struct process daemon;
    int ends[2];

    if (log < 0)
        return -1;
    /* The working directory may be inaccessible, and only a relative RAMET_HOME needs it. */
    if (cwd < 0)
        cwd = open("/", O_PATH | O_CLOEXEC);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, errno, "create a pipe");

    AUTO(closep) int report = ends[0];
    const int fds[] = { -1, log, log, ends[1] };
    const struct process_spec spec = { .path = argv[0],
                                       .argv = argv,
                                       .fds = fds,
                                       .fd_count = COUNT_OF(fds),
                                       .cwd = cwd,
                                       .outlive = true };
    int result = process_spawn(&spec, &daemon, err);
    close(ends[1]);
    if (result < 0)
        return -1;

    result = await_report(report, home, wait, err);
    if (result < 0 && err->kind != ERROR_TIMEOUT)
        process_kill(&daemon); /* The daemon is exiting anyway, and this reaps it. */
    closep(&daemon.pidfd);
    return result;
}

static bool answers(int dir, int *socket, struct error *err)
{
    *socket = socket_connect(dir, HOME_SOCKET, err);
    return *socket >= 0 || err->errnum == EAGAIN;
}

int autostart_connect(const char *home, bool start, int *socket, struct error *err)
{
    AUTO(closep) int dir = start ? home_open_dir(home, err) : dir_open(AT_FDCWD, home, err);
    struct wait wait = wait_for_ms(START_TIMEOUT_MS);

    *socket = -1;
    if (dir >= 0 && answers(dir, socket, err))
        return take_fd(&dir);
    if (!start)
        return error_set(err, ERROR_NOT_RUNNING, "no daemon is running in %s", home);
    if (dir < 0)
        return -1;

    /* The home's lock may be held by a daemon that is still starting or is just exiting. */
    while (spawn_daemon(dir, home, wait, err) < 0) {
        if (err->kind != ERROR_CONFLICT || clock_monotonic_ms() > wait.deadline_ms)
            return -1;
        g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
        if (answers(dir, socket, err))
            break;
    }
    return take_fd(&dir);
}
