/* The name server that a guest uses, and its DNS messages. See RFC 1035. */
#pragma once

#include "net/flow.h"
#include "net/policy.h"
#include "proto/frame.h"

enum { DNS_PORT = 53, DNS_HEADER_BYTES = 12 };

struct dns_query {
    /* Normalised, or empty if the question is not about a host name. */
    char name[POLICY_NAME_BYTES];
    uint16_t type;
    const uint8_t *message; /* Borrowed: the header and the question. */
    size_t size;
};

/* Returns false unless `message` is a standard query with one question. */
bool dns_parse(const uint8_t *message, size_t size, struct dns_query *query);

/* Appends an answer with this code and these addresses, which are in host order. */
void dns_answer(const struct dns_query *query, int code, const uint32_t *addresses, size_t count,
                struct writer *out);

/*
 * Appends an answer to `out`, or nothing if `message` is not a query. An answer of more than
 * `max_bytes` is marked as truncated instead. Blocks on the host's resolver.
 */
void dns_resolve(struct network *network, const uint8_t *message, size_t size, size_t max_bytes,
                 struct writer *out);

/* Answers queries on a TCP flow until it closes or falls idle. */
void dns_serve_tcp(struct flow *flow);
