/*
 * Writes JSON-RPC messages to standard output. Any thread may call. The functions take ownership of
 * `result`, `data` and `params`.
 */
#pragma once

#include "base/json.h"

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/*
 * Gathers the answers to a batch of requests. They are sent as one array when the last reference is
 * dropped, unless there are none.
 */
struct batch *batch_new(void);
/* Accepts NULL, and then returns NULL. */
struct batch *batch_ref(struct batch *batch);
void batch_unref(struct batch *batch);
DEFINE_CLEANUP(struct batch *, batch_unref)

/* `batch` is NULL for a request that came alone. An error's `id` and `data` may be NULL too. */
void jsonrpc_result(struct batch *batch, const json_t *id, json_t *result);
void jsonrpc_error(struct batch *batch, const json_t *id, int code, json_t *data,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

void jsonrpc_notify(const char *method, json_t *params);
