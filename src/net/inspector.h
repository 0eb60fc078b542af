/* Reads the names in what a guest sends, on a connection that only a name can allow. */
#pragma once

#include "net/http.h"
#include "net/policy.h"

/* Start it zeroed, but for the first four. */
struct inspector {
    /* Is asked about a TLS connection's name, and about each HTTP request's. */
    bool (*allows)(void *data, const char *name);
    void *data;
    bool may_be_other;         /* a protocol that shows no name is let through */
    const char *proxy_headers; /* if set, requests are rewritten for a proxy */

    enum { INSPECT_FIRST, INSPECT_HTTP, INSPECT_NOTHING } state;
    bool is_tls;
    struct http_body body;
};

/* Moves from `input` to `output` what has passed. Returns NULL, or why the connection is denied. */
const char *inspector_pass(struct inspector *inspector, GByteArray *input, GByteArray *output);
