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

void jsonrpc_result(const json_t *id, json_t *result);

/* `id` and `data` may be NULL. */
void jsonrpc_error(const json_t *id, int code, json_t *data, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void jsonrpc_notify(const char *method, json_t *params);
