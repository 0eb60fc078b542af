/* HTTP calls to etcd and AWS's services, on connections that are kept open. Any thread may call. */
#pragma once

#include "base/curl.h"
#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

enum { HTTP_CLIENT_ADDRESS_BYTES = 64 };

struct http_client {
    GAsyncQueue *idle;                             /* of libcurl handles */
    void (*prepare)(CURL *curl, const void *data); /* sets what all calls have in common */
    const void *data;
};

struct http_client_call {
    const char *method;
    const char *url;
    struct curl_slist *headers;
    const void *body; /* may be NULL */
    size_t body_size;
    size_t most_bytes; /* of the reply */

    /* For a signature of AWS's, or all NULL. `signing` is for CURLOPT_AWS_SIGV4. */
    const char *signing;
    const char *key_id;
    const char *secret;

    /* May be NULL. Sees the reply so far after each piece, and ends the call by returning true. */
    bool (*has_enough)(const GString *reply, void *data);
    void *data;

    long status;
    GBytes *reply; /* followed by a NUL */
    char local_address[HTTP_CLIENT_ADDRESS_BYTES];
};

struct http_client http_client_new(void (*prepare)(CURL *curl, const void *data), const void *data);
void http_client_clear(struct http_client *client);

/* Adds nothing if `value` is NULL. A line break in `value` becomes a space. */
void http_client_add_header(struct http_client_call *call, const char *name, const char *value);

/* Succeeds with any HTTP status. A server that does not answer is ERROR_UNAVAILABLE. */
int http_client_perform(const struct http_client *client, struct http_client_call *call,
                        struct error *err);
void http_client_call_clear(struct http_client_call *call);
