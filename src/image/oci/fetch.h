/* Makes one HTTP request to a registry or its token service, and follows the redirects. */
#pragma once

#include "base/json.h"
#include "base/wait.h"
#include "image/oci/reach.h"

/* The settings that all requests of one import share. */
struct fetch_settings {
    const char *proxy;       /* NULL uses the environment's proxy. */
    const char *authorities; /* Trusted certificates as PEM. NULL uses the system's. */
    /* The first request must be to the registry, and must end before any other begins. */
    struct reach *reach;
    char *const *any_range; /* The hosts that `reach` does not apply to, or NULL. */
    /* Is polled during a request, and cancels the request by returning false. */
    bool (*goes_on)(void *data);
    void *data;
};

struct fetch {
    const char *url;
    const json_t *authorizations; /* The header to send to each origin. May be NULL. */
    const char *accept;           /* May be NULL. */
    const char *form;             /* If set, the request is a POST with this body. */
    uint64_t from;                /* If not 0, asks for the bytes from this offset on. */

    /* Receives the body of a 200 response, or of a 206 response with `partial` set. */
    int (*receive)(void *data, bool partial, const void *bytes, size_t size, struct error *err);
    void *data;
};

/* Initialize with zeros. */
struct fetch_result {
    long status;
    char *origin;    /* Of the server that gave the last answer. */
    char *challenge; /* WWW-Authenticate, or NULL */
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

/* Returns SCHEME://HOST[:PORT] in lower case, or NULL for a URL that is not fetched. Free with
 * g_free. */
char *fetch_origin(const char *url, struct error *err);

/*
 * Parses a WWW-Authenticate header into {SCHEME: {PARAMETER: VALUE}}, with the names in lower case.
 * Never fails: malformed parts are skipped.
 */
json_t *challenge_parse(const char *header);

/* Whether two origins are one server, which may have moved from HTTP to HTTPS. */
bool fetch_origin_continues(const char *first, const char *later);
