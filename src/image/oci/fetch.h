/* One HTTP request to a registry or its token service, with its redirects. */
#pragma once

#include "base/json.h"
#include "base/wait.h"

/* How all of one import's requests are made. */
struct route_out {
    const char *proxy;       /* NULL takes the environment's */
    const char *authorities; /* as PEM; NULL takes the system's */
    bool (*goes_on)(void *data);
    void *data;
};

struct fetch {
    const char *url;
    const char
        *authorization; /* goes to the URL's own origin alone; may be NULL, as may the next two */
    const char *accept;
    const char *form; /* makes it a POST */
    uint64_t from;    /* asks for the bytes from there on */

    /* Gets the body of a 200, or with `partial` of a 206. */
    int (*receive)(void *data, bool partial, const void *bytes, size_t size, struct error *err);
    void *data;
};

/* Start it zeroed. */
struct fetch_result {
    long status;
    char *challenge; /* WWW-Authenticate, if the URL's own origin sent one */
    char *digest;    /* Docker-Content-Digest, or NULL */
    GString *text;   /* the start of any other body */
    int64_t retry_after_s;
};

/* Any status is a result. ERROR_UNAVAILABLE is a failure that may pass. */
int fetch_run(const struct route_out *route, const struct fetch *fetch, struct fetch_result *result,
              struct error *err);
void fetch_result_clear(struct fetch_result *result);
