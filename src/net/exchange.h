/*
 * A guest's connection on which the daemon is the HTTP server. The daemon builds each request anew
 * for the real server, and streams both bodies at once. Every call blocks, on the flow's thread.
 */
#pragma once

#include "net/flow.h"
#include "net/http.h"
#include "net/stream.h"

struct exchange {
    struct flow *flow;
    struct stream guest;
    struct stream server; /* Its descriptor is -1 while there is no connection. */
    GByteArray *input;    /* What the guest has sent after the request's head. */
    struct http_head head;
    struct http_body body;
    bool goes_on; /* The guest may send another request. Only a guest with TLS gets to. */
    bool is_reused;
};

struct exchange exchange_begin(struct flow *flow);

/* Lets the guest read the last response, and releases the exchange. */
void exchange_end(struct exchange *exchange);

/* Reads the next request's head. Returns false if there is none, after refusing a malformed one. */
bool exchange_next(struct exchange *exchange);

/* Answers the request with a line of text, and ends the connection. */
void exchange_respond(struct exchange *exchange, int status, const char *content_type,
                      const char *text);

/* The same for a refusal, which is also recorded. A status from 500 on is a failure. */
void exchange_refuse(struct exchange *exchange, const struct attempt *attempt, int status,
                     const char *why);

/* Whether the last request's connection to its server can carry this request too. */
bool exchange_has_server(struct exchange *exchange);
void exchange_drop_server(struct exchange *exchange);

/* How a request differs from the guest's. */
struct forwarding {
    const char *target;
    const char *host;           /* For the Host header. */
    const json_t *headers;      /* An object of the headers that are added, or NULL. */
    const char *const *secrets; /* Texts to blank out of the response, or NULL. */
    bool is_strict;             /* Also drops Authorization, and names with an underscore. */
    struct attempt attempt;     /* For the record. */
};

/*
 * Passes the request to exchange->server, and the response to the guest. Fails only if the guest is
 * still owed a response. After that, an error cuts the response short.
 */
int exchange_forward(struct exchange *exchange, const struct forwarding *forwarding,
                     struct error *err);
