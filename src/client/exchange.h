/* One HTTP request and its reply, as the client hands them to over_socket.h or over_curl.h. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NEXT_TOKEN_HEADER "X-Next-Token"

enum { EXCHANGE_CONNECT_TIMEOUT_MS = 10 * 1000 };

struct http_exchange {
    const char *method;
    const char *path;
    GPtrArray *headers; /* Lines of the form "Name: value". */
    GByteArray *body;   /* Empty if the request has no body, or has an upload. */
    int upload;         /* If above 0, a descriptor that supplies the body. */

    /* Gets each piece of the reply's body. `status` is set by then. A failure ends the exchange. */
    int (*receive)(void *data, const void *bytes, size_t size, struct error *err);
    /* Gets the bytes transferred so far, at least once a second. A failure ends the exchange. */
    int (*progress)(void *data, uint64_t bytes, struct error *err);
    void *data;

    int status;       /* 0 until the reply's head has arrived. */
    char *next_token; /* The reply's NEXT_TOKEN_HEADER, or NULL. The caller frees it. */
};

/* Except after EXCHANGE_DONE, `err` has the cause. */
enum exchange_result {
    EXCHANGE_DONE,
    EXCHANGE_ABORTED,     /* A callback or the upload's descriptor failed. */
    EXCHANGE_UNREACHABLE, /* There was no connection. */
    EXCHANGE_BROKEN,      /* The connection ended early, or what came was not HTTP. */
};
