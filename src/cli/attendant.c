#include "cli/attendant.h"

#include "base/wait.h"
#include "client/processes.h"
#include "proto/protocol.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

enum { END_WAIT_MS = 5000 };

struct attendant {
    const struct client *client;
    const struct target *target;
    bool with_stdin;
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

static void *feed(void *data)
{
    const struct attendant *attendant = data;
    const struct wait forever = wait_until_hangup(-1);
    AUTO(client_freep) struct client *client = client_clone(attendant->client);
    g_autofree char *block = g_malloc(PROTOCOL_CHUNK_BYTES);
    struct error ignored; /* the command has closed its input, or its stream reports the failure */
    bool finished;

    while (await(attendant, STDIN_FILENO, forever, &finished)) {
        ssize_t count = read(STDIN_FILENO, block, PROTOCOL_CHUNK_BYTES);

        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (processes_input(client, attendant->target, attendant->pid, block, (size_t)MAX(count, 0),
                            &ignored) < 0 ||
            count <= 0)
            break;
    }
    return NULL;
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
    const struct wait forever = wait_until_hangup(-1);
    struct signalfd_siginfo info;
    bool finished;

    if (!await(attendant, attendant->signals, forever, &finished) ||
        read(attendant->signals, &info, sizeof(info)) != sizeof(info))
        return NULL;
    attendant->signal = (int)info.ssi_signo;
    attendant->killer = g_thread_new("kill", kill_tree, attendant);

    /* A second signal, a stuck guest or a full pipe: leave, and let the daemon clean up. */
    await(attendant, attendant->signals, wait_for_ms(END_WAIT_MS), &finished);
    if (!finished)
        _exit(128 + attendant->signal);
    return NULL;
}

struct attendant *attendant_new(const struct client *client, const struct target *target,
                                bool with_stdin, struct error *err)
{
    static const int stopping[] = { SIGINT, SIGTERM, SIGHUP };
    struct attendant *attendant = g_new0(struct attendant, 1);
    struct sigaction current;

    *attendant = (struct attendant){ .client = client, .target = target, .with_stdin = with_stdin };
    sigemptyset(&attendant->watched);
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (sigaction(stopping[i], NULL, &current) == 0 && current.sa_handler != SIG_IGN)
            sigaddset(&attendant->watched, stopping[i]);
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
    attendant->watcher = g_thread_new("signals", watch, attendant);
    if (attendant->with_stdin)
        attendant->feeder = g_thread_new("stdin", feed, attendant);
}

int attendant_finish(struct attendant *attendant)
{
    eventfd_write(attendant->finished, 1);
    g_clear_pointer(&attendant->watcher, g_thread_join);
    pthread_sigmask(SIG_UNBLOCK, &attendant->watched, NULL);
    g_clear_pointer(&attendant->killer, g_thread_join);
    g_clear_pointer(&attendant->feeder, g_thread_join);

    int signal = attendant->signal;
    closep(&attendant->finished);
    closep(&attendant->signals);
    g_free(attendant);
    return signal;
}
