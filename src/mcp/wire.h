/* JSON-RPC messages on standard output. Any thread may call. Each takes `result` or `params`. */
#pragma once

#include "base/json.h"

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
};

void wire_result(const json_t *id, json_t *result);

/* `id` may be NULL, as may `data`, which is taken. */
void wire_error(const json_t *id, int code, json_t *data, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void wire_notify(const char *method, json_t *params);
