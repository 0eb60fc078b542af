/* Counts of requests, and GET /metrics in Prometheus's text format. */
#pragma once

#include "api/request.h"

struct meters;

struct meters *meters_new(void);
void meters_free(struct meters *meters);

/* `route` may be NULL. `seconds` is the time until the reply began. */
void meters_record(struct meters *meters, const struct route *route, unsigned status,
                   double seconds);
