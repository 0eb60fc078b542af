#include "daemon/ticker.h"

#include "base/lock.h"

#include <stdbool.h>

struct ticker {
    int64_t interval_ms;
    void (*work)(void *data);
    void *data;
    GThread *thread;
    GMutex lock; /* for `closing` */
    GCond changed;
    bool closing;
};

/* Returns false once the ticker is closing. */
static bool await_tick(struct ticker *ticker)
{
    int64_t until_us = g_get_monotonic_time() + ticker->interval_ms * G_TIME_SPAN_MILLISECOND;

    LOCKED(&ticker->lock);
    while (!ticker->closing && g_cond_wait_until(&ticker->changed, &ticker->lock, until_us))
        continue;
    return !ticker->closing;
}

static void *run(void *data)
{
    struct ticker *ticker = data;

    while (await_tick(ticker))
        ticker->work(ticker->data);
    return NULL;
}

struct ticker *ticker_start(const char *name, int64_t interval_ms, void (*work)(void *data),
                            void *data)
{
    struct ticker *ticker = g_new(struct ticker, 1);

    *ticker = (struct ticker){ .interval_ms = interval_ms, .work = work, .data = data };
    ticker->thread = g_thread_new(name, run, ticker);
    return ticker;
}

void ticker_stop(struct ticker *ticker)
{
    g_mutex_lock(&ticker->lock);
    ticker->closing = true;
    g_cond_signal(&ticker->changed);
    g_mutex_unlock(&ticker->lock);
    g_thread_join(ticker->thread);
    g_free(ticker);
}
