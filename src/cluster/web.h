/* HTTP calls to etcd and S3, on connections that are kept open. Any thread may call. */
#pragma once

#include "base/curl.h"
#include "base/error.h"

#include <glib.h>

enum { WEB_ADDRESS_BYTES = 64 };

struct web {
    GAsyncQueue *idle;                             /* of handles */
    void (*prepare)(CURL *curl, const void *data); /* sets what all calls have in common */
    const void *data;
};

struct web_call {
    const char *method;
    const char *url;
    struct curl_slist *headers;
    const void *body; /* may be NULL */
    size_t body_size;
    size_t most_bytes; /* of the reply */

    long status;
    GBytes *reply; /* followed by a NUL */
    char local_address[WEB_ADDRESS_BYTES];
};

struct web web_new(void (*prepare)(CURL *curl, const void *data), const void *data);
void web_clear(struct web *web);

/* Succeeds with any status. A server that does not answer is ERROR_UNAVAILABLE. */
int web_perform(const struct web *web, struct web_call *call, struct error *err);
void web_call_clear(struct web_call *call);
