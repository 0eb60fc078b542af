#include "cli/forwarder.h"

#include "base/wait.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

enum {
    DEFAULT_COLUMNS = 80,
    DEFAULT_ROWS = 24,
    END_WAIT_MS = 5000,
};

struct raw_mode {
    struct termios before;
    bool entered;
};

void terminal_size(int *columns, int *rows)
{
    struct winsize size = { 0 };

    for (int fd = 0; fd <= STDERR_FILENO && size.ws_col == 0; fd++)
        ioctl(fd, TIOCGWINSZ, &size);
    *columns = size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
    *rows = size.ws_row ? size.ws_row : DEFAULT_ROWS;
}

/*
 * Makes the terminal pass on every key, even Ctrl-C. Does nothing unless standard input is a
 * terminal.
 */
static void raw_mode_enter(struct raw_mode *mode)
{
    if (tcgetattr(STDIN_FILENO, &mode->before) < 0)
        return;

    struct termios raw = mode->before;
    cfmakeraw(&raw);
    mode->entered = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

static void raw_mode_leave(const struct raw_mode *mode)
{
    if (mode->entered)
        tcsetattr(STDIN_FILENO, TCSANOW, &mode->before);
}

struct forwarder {
    const struct client *client;
    const struct target *target;
    const struct process_request *request;
    struct raw_mode raw_mode;
    int64_t pid;
    int finished; /* An eventfd, which is signalled when the command's stream has ended. */
    int signals;
    sigset_t watched;
    int signal;
    GThread *watcher;
    GThread *feeder;
    GThread *killer;
};

/* Waits for `fd`. Returns false if the command's stream ended first, or the time ran out. */
static bool await(const struct forwarder *forwarder, int fd, struct wait wait, bool *finished)
{
    struct pollfd fds[] = { { .fd = fd, .events = POLLIN },
                            { .fd = forwarder->finished, .events = POLLIN } };
    struct error ignored;
    bool ready = wait_poll(wait, fds, COUNT_OF(fds), &ignored) == 0;

    *finished = ready && fds[1].revents;
    return ready && !*finished;
}

/*
 * A terminal's input cannot be closed, so it gets Ctrl-D. After an unfinished line that takes two:
 * the first only flushes the line.
 */
static void end_input(const struct forwarder *forwarder, struct client *client, bool inside_line)
{
    struct error ignored;

    client_process_input(client, forwarder->target, forwarder->pid, "\4\4",
                         forwarder->request->terminal ? 1 + (size_t)inside_line : 0, &ignored);
}

static void *feed(void *data)
{
    const struct forwarder *forwarder = data;
    AUTO(client_freep) struct client *client = client_clone(forwarder->client);
    g_autofree char *block = g_malloc(PROTOCOL_CHUNK_BYTES);
    /* Either the command closed its input, or its stream reports the error. */
    struct error ignored;
    bool inside_line = false;
    bool finished;

    while (await(forwarder, STDIN_FILENO, wait_until_hangup(-1), &finished)) {
        ssize_t count = read(STDIN_FILENO, block, PROTOCOL_CHUNK_BYTES);

        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (count <= 0)
            end_input(forwarder, client, inside_line);
        if (count <= 0 || client_process_input(client, forwarder->target, forwarder->pid, block,
                                               (size_t)count, &ignored) < 0)
            break;
        inside_line = block[count - 1] != '\n';
    }
    return NULL;
}

static bool is_in_time(void *deadline_ms)
{
    return clock_monotonic_ms() < *(const int64_t *)deadline_ms;
}

/* The call has a deadline, because it runs on the thread that must also notice SIGTERM. */
static void pass_size(const struct forwarder *forwarder)
{
    AUTO(client_freep) struct client *client = client_clone(forwarder->client);
    struct error ignored;
    int64_t deadline_ms = clock_monotonic_ms() + END_WAIT_MS;
    int columns;
    int rows;

    terminal_size(&columns, &rows);
    client_supervise(client, is_in_time, &deadline_ms);
    client_process_resize(client, forwarder->target, forwarder->pid, columns, rows, &ignored);
}

static void *kill_tree(void *data)
{
    const struct forwarder *forwarder = data;
    AUTO(client_freep) struct client *client = client_clone(forwarder->client);
    struct error ignored;

    client_process_signal(client, forwarder->target, forwarder->pid, SIGKILL, &ignored);
    return NULL;
}

static void *watch(void *data)
{
    struct forwarder *forwarder = data;
    struct signalfd_siginfo info;
    bool finished;

    do {
        if (!await(forwarder, forwarder->signals, wait_until_hangup(-1), &finished) ||
            read(forwarder->signals, &info, sizeof(info)) != sizeof(info))
            return NULL;
        if (info.ssi_signo == SIGWINCH)
            pass_size(forwarder);
    } while (info.ssi_signo == SIGWINCH);
    raw_mode_leave(&forwarder->raw_mode);
    forwarder->signal = (int)info.ssi_signo;
    forwarder->killer = g_thread_new("kill", kill_tree, forwarder);

    /*
     * After a second signal, or if the stream does not end in time, exit and let the daemon clean
     * up.
     */
    await(forwarder, forwarder->signals, wait_for_ms(END_WAIT_MS), &finished);
    if (!finished)
        _exit(128 + forwarder->signal);
    return NULL;
}

struct forwarder *forwarder_new(const struct client *client, const struct target *target,
                                const struct process_request *request, struct error *err)
{
    static const int stopping[] = { SIGINT, SIGTERM, SIGHUP };
    struct forwarder *forwarder = g_new0(struct forwarder, 1);
    struct sigaction current;

    *forwarder = (struct forwarder){ .client = client, .target = target, .request = request };
    sigemptyset(&forwarder->watched);
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (sigaction(stopping[i], NULL, &current) == 0 && current.sa_handler != SIG_IGN)
            sigaddset(&forwarder->watched, stopping[i]);
    if (request->terminal)
        sigaddset(&forwarder->watched, SIGWINCH);
    forwarder->finished = eventfd(0, EFD_CLOEXEC);
    forwarder->signals = signalfd(-1, &forwarder->watched, SFD_CLOEXEC);
    if (forwarder->finished >= 0 && forwarder->signals >= 0)
        return forwarder;
    error_sys(err, errno, "watch for signals");
    forwarder_finish(forwarder);
    return NULL;
}

void forwarder_started(struct forwarder *forwarder, int64_t pid)
{
    if (forwarder->watcher)
        return;
    forwarder->pid = pid;
    pthread_sigmask(SIG_BLOCK, &forwarder->watched, NULL);
    if (forwarder->request->terminal && forwarder->request->with_stdin)
        raw_mode_enter(&forwarder->raw_mode);
    /* The terminal's size may have changed since the request was made. */
    if (forwarder->request->terminal)
        kill(getpid(), SIGWINCH);
    forwarder->watcher = g_thread_new("signals", watch, forwarder);
    if (forwarder->request->with_stdin)
        forwarder->feeder = g_thread_new("stdin", feed, forwarder);
}

int forwarder_finish(struct forwarder *forwarder)
{
    eventfd_write(forwarder->finished, 1);
    g_clear_pointer(&forwarder->watcher, g_thread_join);
    raw_mode_leave(&forwarder->raw_mode);
    pthread_sigmask(SIG_UNBLOCK, &forwarder->watched, NULL);
    g_clear_pointer(&forwarder->killer, g_thread_join);
    g_clear_pointer(&forwarder->feeder, g_thread_join);

    int signal = forwarder->signal;
    closep(&forwarder->finished);
    closep(&forwarder->signals);
    g_free(forwarder);
    return signal;
}
