/* A thread that does the same work at intervals. */
#pragma once

#include <stdint.h>

/* Calls work(data) after each interval, which begins when the last call has returned. */
struct ticker *ticker_start(const char *name, int64_t interval_ms, void (*work)(void *data),
                            void *data);

/* Waits for a call that is under way, and frees `ticker`. */
void ticker_stop(struct ticker *ticker);
