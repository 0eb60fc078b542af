#include "vmm/console.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

enum { LOG_KEEP_BYTES = 64 * 1024, LOG_MAX_BYTES = 2 * LOG_KEEP_BYTES };

static const char *const last_words[] = { CONSOLE_POWER_DOWN, CONSOLE_HALT };

struct console {
    int stream;
    int stop; /* An eventfd. */
    int pidfd;
    int vital;
    bool on_halt;
    size_t matched[COUNT_OF(last_words)]; /* How many bytes of each the latest text matches. */
    int log;
    GThread *thread;
};

int bounded_log_open(int dir, const char *name, struct error *err)
{
    int fd = openat(dir, name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    return fd < 0 ? error_sys(err, errno, "open %s", name) : fd;
}

static size_t read_tail(int log, char *data, size_t capacity)
{
    struct stat status;
    ssize_t size = fstat(log, &status) < 0 ? -1
                                           : io_pread_all(log, data, capacity,
                                                          MAX(status.st_size - (off_t)capacity, 0));

    return size < 0 ? 0 : (size_t)size;
}

void bounded_log_trim(int log)
{
    struct stat status;

    if (fstat(log, &status) < 0 || status.st_size <= LOG_MAX_BYTES)
        return;

    g_autofree char *tail = g_malloc(LOG_KEEP_BYTES);
    size_t size = read_tail(log, tail, LOG_KEEP_BYTES);
    if (ftruncate(log, 0) == 0)
        io_write_all(log, tail, size);
}

char *bounded_log_text(int dir, const char *name)
{
    AUTO(closep) int log = openat(dir, name, O_RDONLY | O_CLOEXEC);
    g_autofree char *tail = g_malloc(LOG_MAX_BYTES);

    return text_printable(tail, (gssize)read_tail(log, tail, LOG_MAX_BYTES));
}

static void kill_vmm(struct console *console)
{
    pidfd_send_signal(console->pidfd, SIGKILL, NULL, 0);
    closep(&console->pidfd);
}

static void match_last_words(struct console *console, const char *text, ssize_t size)
{
    for (size_t which = 0; which < COUNT_OF(last_words); which++) {
        const char *words = last_words[which];
        size_t *matched = &console->matched[which];

        for (ssize_t i = 0; i < size && console->pidfd >= 0; i++) {
            *matched = text[i] == words[*matched] ? *matched + 1 : 0;
            if (!words[*matched])
                kill_vmm(console);
        }
    }
}

static void *drain(void *data)
{
    struct console *console = data;
    struct pollfd fds[] = { { .fd = console->stream, .events = POLLIN },
                            { .fd = console->stop, .events = POLLIN },
                            { .fd = console->vital } };
    char block[4096];

    for (size_t after_stop = 0; after_stop < LOG_MAX_BYTES;) {
        poll(fds, COUNT_OF(fds), -1);
        if (fds[2].revents) {
            kill_vmm(console);
            fds[2].fd = -1;
        }

        ssize_t count = read(console->stream, block, sizeof(block));
        if (count == 0 || (count < 0 && (fds[1].revents || (errno != EAGAIN && errno != EINTR))))
            break;
        after_stop += fds[1].revents ? (size_t)count : 0;
        /* On a full disk the text is dropped, so that the guest does not block on its console. */
        if (count > 0 && io_write_all(console->log, block, (size_t)count) == 0)
            bounded_log_trim(console->log);
        if (console->on_halt)
            match_last_words(console, block, count);
    }
    return NULL;
}

struct console *console_start(int stream, int dir, struct console_watch watch, struct error *err)
{
    struct console *console = g_new0(struct console, 1);

    console->stream = stream;
    console->pidfd = fcntl(watch.pidfd, F_DUPFD_CLOEXEC, 0);
    console->vital = fcntl(watch.vital, F_DUPFD_CLOEXEC, 0);
    console->on_halt = watch.on_halt;
    console->stop = eventfd(0, EFD_CLOEXEC);
    console->log = bounded_log_open(dir, CONSOLE_FILE, err);
    if (console->log >= 0) {
        console->thread =
            console->stop < 0 ? NULL : g_thread_try_new("console", drain, console, NULL);
        if (console->thread)
            return console;
        error_sys(err, EAGAIN, "start a thread");
    }
    console_stop(console);
    return NULL;
}

void console_stop(struct console *console)
{
    eventfd_write(console->stop, 1);
    if (console->thread)
        g_thread_join(console->thread);
    closep(&console->stream);
    closep(&console->stop);
    closep(&console->pidfd);
    closep(&console->vital);
    closep(&console->log);
    g_free(console);
}
