/*
 * Finds the host names in what a guest sends, on a connection that needs a name to be allowed or
 * that goes to an HTTP proxy.
 */
#pragma once

#include "net/http.h"
#include "net/policy.h"

/* The caller sets the first four fields, and initializes the rest with zeros. */
struct inspector {
    /* Is called with a TLS connection's server name, and with each HTTP request's host. */
    bool (*allows)(void *data, const char *name);
    void *data;
    bool may_be_other; /* Lets through a protocol that is neither HTTP nor TLS. */
    /* If set, requests are rewritten for a proxy and get these headers. */
    const char *proxy_headers;

    enum { INSPECT_FIRST, INSPECT_HTTP, INSPECT_NOTHING } state;
    bool is_tls;
    struct http_body body;
};

/*
 * Moves the bytes that pass inspection from `input` to `output`. Returns NULL, or the reason why
 * the connection is denied.
 */
const char *inspector_pass(struct inspector *inspector, GByteArray *input, GByteArray *output);

enum { SNI_FIRST_BYTE = 0x16, SNI_MAX_BYTES = 32 * 1024 };

/*
 * Finds the server name in a TLS ClientHello (RFC 8446, 4.1.2, and RFC 6066, 3). Returns 1 and sets
 * `name`, 0 if more data is needed, or -1 if the hello does not have exactly one name.
 */
int sni_parse(const uint8_t *stream, size_t size, char name[POLICY_NAME_BYTES]);
