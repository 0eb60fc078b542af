/*
 * Spreads one direction of a sandbox's traffic over time. Each transfer books its share of time,
 * after all earlier bookings, and waits for the end of that share. A pacer has no lock.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct pacer {
    int64_t bytes_per_second; /* 0 for no limit; never changes once the pacer is in use */
    int64_t booked_until_ns;
};

/* The most that a stream should move at once, up to `most`, so that others get their turns. */
size_t pacer_portion(const struct pacer *pacer, size_t most);

/* Books `bytes` on a pacer that has a limit. Returns when they may go, which may be in the past. */
int64_t pacer_book(struct pacer *pacer, size_t bytes, int64_t now_us);
