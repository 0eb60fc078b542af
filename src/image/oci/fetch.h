/* Makes one HTTP request to a registry or its token service, and follows the redirects. */
#pragma once

#include "base/json.h"
#include "base/wait.h"

/* The settings that all requests of one import share. */
struct fetch_settings {
    const char *proxy;       /* NULL uses the environment's proxy. */
    const char *authorities; /* Trusted certificates as PEM. NULL uses the system's. */
    /* Is polled during a request, and cancels the request by returning false. */
    bool (*goes_on)(void *data);
    void *data;
};

struct fetch {
    const char *url;
    const char *authorization; /* Is sent only to the URL's own origin. May be NULL. */
    const char *accept;        /* May be NULL. */
    const char *form;          /* If set, the request is a POST with this body. */
    uint64_t from;             /* If not 0, asks for the bytes from this offset on. */

    /* Receives the body of a 200 response, or of a 206 response with `partial` set. */
    int (*receive)(void *data, bool partial, const void *bytes, size_t size, struct error *err);
    void *data;
};

/* Initialize with zeros. */
struct fetch_result {
    long status;
    char *challenge; /* WWW-Authenticate, if the URL's own origin sent it. */
    char *digest;    /* Docker-Content-Digest, or NULL */
    GString *text;   /* The start of the body, for a status other than 200 and 206. */
    int64_t retry_after_s;
};

/*
 * Blocks until the response ends. Any HTTP status counts as success. ERROR_UNAVAILABLE marks a
 * failure that is worth retrying.
 */
int fetch_run(const struct fetch_settings *route, const struct fetch *fetch,
              struct fetch_result *result, struct error *err);
void fetch_result_clear(struct fetch_result *result);

/*
 * Parses a WWW-Authenticate header into {SCHEME: {PARAMETER: VALUE}}, with the names in lower case.
 * Never fails: malformed parts are skipped.
 */
json_t *challenge_parse(const char *header);
