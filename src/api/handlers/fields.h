/* The fields that several of the control plane's bodies have. */
#pragma once

#include "api/http/request.h"
#include "base/json.h"

#define NO_CLUSTER "this daemon is in no cluster; see [cluster] in config.ini"

#define TTL_MAX_S (INT64_C(3650) * 86400)

enum { DEFAULT_TIMEOUT_S = 300, TIMEOUT_REQUIRED = -1 };

/*
 * Reads `timeout`, in seconds. At E2B, 0 ends a sandbox at once, so 0 becomes 1 ms: to ramet a time
 * to live of 0 means never.
 */
int fields_read_timeout(const json_t *body, int64_t fallback_s, int64_t *ttl_ms, struct error *err);

/* Reads `pausedRetentionSeconds`. A null or missing field gives 0. */
int fields_read_retention(const json_t *body, int64_t *retention_ms, struct error *err);

/* Reads `node` under "ramet". Fails if the body names a node and this daemon is in no cluster. */
int fields_read_node(const struct request *request, const char **node, struct error *err);
