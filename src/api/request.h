/* One HTTP request, as a route's handler sees it, and the ways to answer it. */
#pragma once

#include "sandbox/host.h"

#include <microhttpd.h>

#define TRAFFIC_TOKEN_HEADER "e2b-traffic-access-token"

/* Decides how a request is authorised, how its body is read, and how errors are worded. */
enum plane {
    PLANE_CONTROL, /* the API key on TCP; JSON */
    PLANE_DATA,    /* one sandbox's token; any body */
    PLANE_RPC,     /* the token; a unary Connect call */
    PLANE_STREAM,  /* the token; a streaming Connect call */
};

struct request;

struct route {
    const char *method;
    const char *pattern; /* one segment may be "*" */
    enum plane plane;
    /* Runs once the body has come. Answers through a reply_ function, or fails. */
    int (*handle)(struct request *request, struct error *err);
    /* If set, the body is streamed to this instead of being held. */
    int (*receive)(struct request *request, const void *data, size_t size, struct error *err);
};

struct request {
    struct host *host;
    struct MHD_Connection *connection;
    const struct route *route;
    struct upgrades *upgrades;
    const char *method;
    char *target;            /* as it came, with its query */
    char *sandbox_id;        /* on the data plane, from a header or the host name */
    int guest_port;          /* 0 unless it is for a server in the guest */
    int socket;              /* for noticing that the client has gone */
    bool local;              /* it came over a Unix socket */
    char *parameter;         /* what "*" matched, decoded */
    json_t *json;            /* the body; {} if there was none */
    struct sandbox *sandbox; /* on the data plane, with its link */
    struct link *link;

    void *state; /* the handler's own */
    void (*free_state)(void *state);
    GPtrArray *strings;

    unsigned status;
    struct MHD_Response *response;
    bool stop_daemon; /* once the response has gone out */
};

const char *request_header(const struct request *request, const char *name);

/* A decoded query parameter, or `fallback`. The request owns the text. */
const char *request_query(struct request *request, const char *name, const char *fallback);

/* The sandbox that "*" names. The request owns the reference. */
struct sandbox *request_sandbox(struct request *request, struct error *err);

/* Removes the sandbox when this request's connection closes. */
void request_bind(struct request *request, struct sandbox *sandbox);

/* Each returns 0. reply_json takes `body`. */
int reply_empty(struct request *request, unsigned status);
int reply_json(struct request *request, unsigned status, json_t *body);

enum { STREAM_MORE, STREAM_END, STREAM_ABORT };

/* `next` may block. It appends to `out` and returns STREAM_*. It can use request->state. */
int reply_stream(struct request *request, const char *content_type,
                 int (*next)(struct request *request, GByteArray *out));
