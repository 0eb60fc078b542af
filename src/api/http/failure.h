/* Errors on the wire, in the forms that E2B's clients expect. Each also has ramet's error_code. */
#pragma once

#include "api/http/request.h"

#define SIGNATURE_EXPIRED "signature is already expired"

/* {code: HTTP status, message, error_code} */
json_t *failure_json(const struct error *err);

/* {code: Connect's name, message, error_code} */
json_t *failure_connect_json(const struct error *err);

/* Appends the last frame of a Connect stream. `failure` may be NULL. Returns STREAM_END. */
int failure_end_stream(GByteArray *out, const struct error *failure);

/* Answers in the form of the request's plane. */
void failure_reply(struct request *request, const struct error *err);
