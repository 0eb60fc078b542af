/* The times in E2B's bodies. */
#pragma once

#include "base/json.h"

#define TTL_MAX_S (INT64_C(3650) * 86400)

enum { DEFAULT_TIMEOUT_S = 300, TIMEOUT_REQUIRED = -1 };

/* `timeout`, in seconds. At E2B 0 ends a sandbox at once, and to ramet it would mean never. */
int lifetimes_read_timeout(const json_t *body, int64_t fallback_s, int64_t *ttl_ms,
                           struct error *err);

/* `pausedRetentionSeconds`. Null or none gives 0. */
int lifetimes_read_retention(const json_t *body, int64_t *retention_ms, struct error *err);
