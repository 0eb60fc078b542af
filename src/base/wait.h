/* Deadlines. Every wait in ramet is bounded by a time, by a client that may hang up, or both. */
#pragma once

#include "base/error.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WAIT_FOREVER INT64_MAX

struct wait {
    int64_t deadline_ms; /* on the monotonic clock, or WAIT_FOREVER */
    int hangup_fd;       /* a socket whose peer closing cancels the wait, or -1 */
};

int64_t clock_monotonic_us(void);
int64_t clock_monotonic_ms(void);
int64_t clock_wall_ms(void);

/* Returns the milliseconds, with a fraction, since a reading of clock_monotonic_us(). */
double clock_ms_since(int64_t start_us);

struct wait wait_for_ms(int64_t timeout_ms);
struct wait wait_until_hangup(int hangup_fd); /* -1 waits for ever */
bool wait_hung_up(int hangup_fd);

/*
 * Blocks until one of at most four descriptors is ready. Fails with ERROR_TIMEOUT at the deadline,
 * and with ERROR_CANCELLED at a hangup.
 */
int wait_poll(struct wait wait, struct pollfd *fds, int count, struct error *err);
int wait_fd(struct wait wait, int fd, short events, struct error *err);

/* Blocks until all is written, even if the descriptor was inherited in non-blocking mode. */
int wait_write_all(int fd, const void *data, size_t size, struct error *err);

/* Lets a long task report what it is doing, and learn that its caller has gone. */
struct progress {
    void (*report)(void *data, const char *line); /* may be NULL */
    void *data;
    int hangup_fd;
};

void progress_report(const struct progress *progress, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
