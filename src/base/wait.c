#include "base/wait.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { WAIT_MAX_FDS = 4 };

static int64_t clock_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_monotonic_us(void)
{
    return clock_us(CLOCK_MONOTONIC);
}

int64_t clock_monotonic_ms(void)
{
    return clock_us(CLOCK_MONOTONIC) / 1000;
}

int64_t clock_wall_ms(void)
{
    return clock_us(CLOCK_REALTIME) / 1000;
}

double clock_ms_since(int64_t start_us)
{
    return (double)(clock_monotonic_us() - start_us) / 1000;
}

struct wait wait_for_ms(int64_t timeout_ms)
{
    return (struct wait){ .deadline_ms = clock_monotonic_ms() + timeout_ms, .hangup_fd = -1 };
}

struct wait wait_until_hangup(int hangup_fd)
{
    return (struct wait){ .deadline_ms = WAIT_FOREVER, .hangup_fd = hangup_fd };
}

bool wait_hung_up(int hangup_fd)
{
    struct pollfd fd = { .fd = hangup_fd, .events = POLLRDHUP };

    return poll(&fd, 1, 0) > 0;
}

int wait_poll(struct wait wait, struct pollfd *fds, int count, struct error *err)
{
    struct pollfd all[WAIT_MAX_FDS + 1];

    assert(count <= WAIT_MAX_FDS);
    for (int i = 0; i < count; i++)
        all[i] = fds[i];
    all[count] = (struct pollfd){ .fd = wait.hangup_fd, .events = POLLRDHUP };

    for (;;) {
        /* The deadline comes first, so that a peer that never stops sending cannot outlast it. */
        int64_t left_ms = wait.deadline_ms - clock_monotonic_ms();
        if (left_ms < 0)
            return error_set(err, ERROR_TIMEOUT, "timed out");

        int ready = poll(all, (nfds_t)count + 1, left_ms >= INT_MAX ? INT_MAX : (int)left_ms + 1);
        if (ready < 0 && errno != EINTR)
            return error_sys(err, errno, "poll");
        if (ready <= 0)
            continue;
        if (all[count].revents)
            return error_set(err, ERROR_CANCELLED, "the client went away");
        for (int i = 0; i < count; i++)
            fds[i].revents = all[i].revents;
        return 0;
    }
}

int wait_fd(struct wait wait, int fd, short events, struct error *err)
{
    struct pollfd one = { .fd = fd, .events = events };

    return wait_poll(wait, &one, 1, err);
}

int wait_write_all(int fd, const void *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);

        if (count >= 0)
            done += (size_t)count;
        else if (errno != EAGAIN && errno != EINTR)
            return error_sys(err, errno, "write the output");
        else if (wait_fd(wait_until_hangup(-1), fd, POLLOUT, err) < 0)
            return -1;
    }
    return 0;
}

void progress_report(const struct progress *progress, const char *format, ...)
{
    char line[512];
    va_list args;

    if (!progress->report)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    progress->report(progress->data, line);
}
