/* Counts of requests, and GET /metrics in Prometheus's text format. */
#pragma once

#include "api/http/request.h"

struct metrics;

struct metrics *metrics_new(void);
void metrics_free(struct metrics *metrics);

/* `route` may be NULL. `seconds` is the time until the reply began. */
void metrics_record(struct metrics *metrics, const struct route *route, unsigned status,
                    double seconds);
