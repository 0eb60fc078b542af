#include "cli/attendant.h"

#include "base/wait.h"
#include "cli/terminal.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

enum { END_WAIT_MS = 5000 };

struct attendant {
    const struct client *client;
    const struct target *target;
    const struct process_request *request;
    struct raw_mode raw_mode;
    int64_t pid;
    int finished; /* an eventfd */
    int signals;
    sigset_t watched;
    int signal;
    GThread *watcher;
    GThread *feeder;
    GThread *killer;
};

/* False if the command's stream ended first, or the time ran out. */
static bool await(const struct attendant *attendant, int fd, struct wait wait, bool *finished)
{
    struct pollfd fds[] = { { .fd = fd, .events = POLLIN },
                            { .fd = attendant->finished, .events = POLLIN } };
    struct error ignored;
    bool ready = wait_poll(wait, fds, COUNT_OF(fds), &ignored) == 0;

    *finished = ready && fds[1].revents;
    return ready && !*finished;
}

/* A terminal's input cannot be closed. Ctrl-D ends it, once another has ended an unfinished line.
 */
static void end_input(const struct attendant *attendant, struct client *client, bool inside_line)
{
    struct error ignored;

    processes_input(client, attendant->target, attendant->pid, "\4\4",
                    attendant->request->terminal ? 1 + (size_t)inside_line : 0, &ignored);
}

static void *feed(void *data)
{
    const struct attendant *attendant = data;
    AUTO(client_freep) struct client *client = client_clone(attendant->client);
    g_autofree char *block = g_malloc(PROTOCOL_CHUNK_BYTES);
    struct error ignored; /* the command has closed its input, or its stream reports the failure */
    bool inside_line = false;
    bool finished;

    while (await(attendant, STDIN_FILENO, wait_until_hangup(-1), &finished)) {
        ssize_t count = read(STDIN_FILENO, block, PROTOCOL_CHUNK_BYTES);

        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (count <= 0)
            end_input(attendant, client, inside_line);
        if (count <= 0 || processes_input(client, attendant->target, attendant->pid, block,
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

/* Given up after a while, since it is sent from the thread that must also see SIGTERM. */
static void pass_size(const struct attendant *attendant)
{
    AUTO(client_freep) struct client *client = client_clone(attendant->client);
    struct error ignored;
    int64_t deadline_ms = clock_monotonic_ms() + END_WAIT_MS;
    int columns;
    int rows;

    terminal_size(&columns, &rows);
    client_supervise(client, is_in_time, &deadline_ms);
    processes_resize(client, attendant->target, attendant->pid, columns, rows, &ignored);
}

static void *kill_tree(void *data)
{
    const struct attendant *attendant = data;
    AUTO(client_freep) struct client *client = client_clone(attendant->client);
    struct error ignored;

    processes_signal(client, attendant->target, attendant->pid, SIGKILL, &ignored);
    return NULL;
}

static void *watch(void *data)
{
    struct attendant *attendant = data;
    struct signalfd_siginfo info;
    bool finished;

    do {
        if (!await(attendant, attendant->signals, wait_until_hangup(-1), &finished) ||
            read(attendant->signals, &info, sizeof(info)) != sizeof(info))
            return NULL;
        if (info.ssi_signo == SIGWINCH)
            pass_size(attendant);
    } while (info.ssi_signo == SIGWINCH);
    raw_mode_leave(&attendant->raw_mode);
    attendant->signal = (int)info.ssi_signo;
    attendant->killer = g_thread_new("kill", kill_tree, attendant);

    /* A second signal, a stuck guest or a full pipe: leave, and let the daemon clean up. */
    await(attendant, attendant->signals, wait_for_ms(END_WAIT_MS), &finished);
    if (!finished)
        _exit(128 + attendant->signal);
    return NULL;
}

struct attendant *attendant_new(const struct client *client, const struct target *target,
                                const struct process_request *request, struct error *err)
{
    static const int stopping[] = { SIGINT, SIGTERM, SIGHUP };
    struct attendant *attendant = g_new0(struct attendant, 1);
    struct sigaction current;

    *attendant = (struct attendant){ .client = client, .target = target, .request = request };
    sigemptyset(&attendant->watched);
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (sigaction(stopping[i], NULL, &current) == 0 && current.sa_handler != SIG_IGN)
            sigaddset(&attendant->watched, stopping[i]);
    if (request->terminal)
        sigaddset(&attendant->watched, SIGWINCH);
    attendant->finished = eventfd(0, EFD_CLOEXEC);
    attendant->signals = signalfd(-1, &attendant->watched, SFD_CLOEXEC);
    if (attendant->finished >= 0 && attendant->signals >= 0)
        return attendant;
    error_sys(err, errno, "watch for signals");
    attendant_finish(attendant);
    return NULL;
}

void attendant_started(struct attendant *attendant, int64_t pid)
{
    if (attendant->watcher)
        return;
    attendant->pid = pid;
    pthread_sigmask(SIG_BLOCK, &attendant->watched, NULL);
    if (attendant->request->terminal && attendant->request->with_stdin)
        raw_mode_enter(&attendant->raw_mode);
    /* For a change of size since the request was made. */
    if (attendant->request->terminal)
        kill(getpid(), SIGWINCH);
    attendant->watcher = g_thread_new("signals", watch, attendant);
    if (attendant->request->with_stdin)
        attendant->feeder = g_thread_new("stdin", feed, attendant);
}

int attendant_finish(struct attendant *attendant)
{
    eventfd_write(attendant->finished, 1);
    g_clear_pointer(&attendant->watcher, g_thread_join);
    raw_mode_leave(&attendant->raw_mode);
    pthread_sigmask(SIG_UNBLOCK, &attendant->watched, NULL);
    g_clear_pointer(&attendant->killer, g_thread_join);
    g_clear_pointer(&attendant->feeder, g_thread_join);

    int signal = attendant->signal;
    closep(&attendant->finished);
    closep(&attendant->signals);
    g_free(attendant);
    return signal;
}
