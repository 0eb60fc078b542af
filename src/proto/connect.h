/* The envelopes of Connect's streaming calls: a flag byte, a length, and JSON. Host only. */
#pragma once

#include "base/json.h"

#define CONNECT_STREAM_TYPE "application/connect+json"

enum { CONNECT_MESSAGE = 0, CONNECT_END = 2, CONNECT_MAX_BYTES = 4 * 1024 * 1024 };

/* The limit on the line and the headers of any request to the API. */
enum { REQUEST_HEAD_MAX_BYTES = 32 * 1024 };

void connect_put(GByteArray *out, uint8_t flag, const json_t *message);

/*
 * Parses one envelope. Returns the bytes consumed, 0 if more are needed, or -1. The caller owns
 * `*message`.
 */
ssize_t connect_parse(const uint8_t *data, size_t size, uint8_t *flag, json_t **message,
                      struct error *err);
