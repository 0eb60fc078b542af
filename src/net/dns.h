/* DNS messages from a guest, and answers to them. See RFC 1035. */
#pragma once

#include "net/policy.h"
#include "proto/frame.h"

enum { DNS_PORT = 53, DNS_HEADER_BYTES = 12 };

struct dns_query {
    char name[POLICY_NAME_BYTES]; /* normalised; empty if it is no host name */
    uint16_t type;
    const uint8_t *message; /* borrowed: the header and the question */
    size_t size;
};

/* False unless it is a plain query with one question. */
bool dns_parse(const uint8_t *message, size_t size, struct dns_query *query);

/* Appends an answer with this code and these addresses, which are in host order. */
void dns_answer(const struct dns_query *query, int code, const uint32_t *addresses, size_t count,
                struct writer *out);
