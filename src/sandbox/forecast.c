#include "sandbox/forecast.h"

#include <glib.h>

enum {
    BURST_GAP_MS = 1000,
    LONG_BURST = 32,
    GRACE_REQUESTS = 16,
    /* Images in one rotation must not take turns in destroying each other's VMs. */
    DISPLACING_FACTOR = 4,
};

void forecast_note(struct forecast *forecast, int64_t request, int64_t now_ms)
{
    bool is_first = forecast->last_request == 0;
    bool in_burst = !is_first && now_ms - forecast->last_ms < BURST_GAP_MS;

    if (is_first)
        forecast->first_ms = now_ms;
    forecast->returned = now_ms - forecast->first_ms >= BURST_GAP_MS;
    forecast->burst = in_burst ? forecast->burst + 1 : 1;
    forecast->largest_burst = MAX(forecast->largest_burst, forecast->burst);

    /* The requests of one short burst say nothing about when the next burst will come. */
    if (!in_burst || forecast->burst > LONG_BURST)
        forecast->distance = forecast->distance * 3 / 4;
    if (!is_first)
        forecast->distance = MAX(forecast->distance, request - forecast->last_request);
    forecast->last_request = request;
    forecast->last_ms = now_ms;
}

/* One new image is likely to be asked for again. Among several, each has to show that first. */
int forecast_target(const struct forecast *forecast, const struct traffic *traffic, int most)
{
    bool overdue =
        traffic->requests - forecast->last_request > 2 * forecast->distance + GRACE_REQUESTS;

    if (traffic->images == 1)
        return most;
    if (overdue || (!forecast->returned && traffic->newcomers > 1))
        return 0;
    return (int)MIN(forecast->largest_burst, most);
}

int64_t forecast_due(const struct forecast *forecast)
{
    return forecast->last_request + forecast->distance;
}

bool forecast_displaces(const struct forecast *forecast, const struct forecast *other)
{
    return forecast->returned && DISPLACING_FACTOR * forecast->distance < other->distance;
}
