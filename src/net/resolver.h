/* The guest's name server. */
#pragma once

#include "net/flow.h"
#include "proto/frame.h"

/* Appends the answer to `out`, or nothing if `message` is no query. It is at most `max_bytes`. */
void resolver_answer(struct network *network, const uint8_t *message, size_t size, size_t max_bytes,
                     struct writer *out);

void resolver_serve_tcp(struct flow *flow);
