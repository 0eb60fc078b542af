/* An HTTP proxy: passes a request on to another server as it comes, and the reply back. */
#pragma once

#include "api/http/request.h"

/* The byte stream to the other server. */
struct transport {
    /* Returns 1 if the server has stopped reading. Its reply says why. */
    int (*send)(struct transport *transport, const void *data, size_t size, struct error *err);

    /* Appends to `input`. Returns 0 once there is no more, and otherwise 1. */
    int (*receive)(struct transport *transport, struct error *err);

    /* After an upgrade: sends `input` to the socket, then joins the two until the server ends. */
    void (*relay)(struct transport *transport, int fd);
    int (*explain_bad_reply)(struct transport *transport, struct error *err);

    /*
     * Frees the transport, except for `input`. `whole` says that the request and its reply were
     * both complete, so that the connection can be used again.
     */
    void (*close)(struct transport *transport, bool whole);

    struct request *request;
    GByteArray *input;
};

/* Sets request->proxy, which owns the transport, and the transport's `request` and `input`. */
void proxy_open(struct request *request, struct transport *transport);
void proxy_close(struct request *request);

/*
 * Returns the request line and the client's headers, without the peer API's headers and those in
 * `withheld`, a list of names in lower case.
 */
GString *proxy_head(const struct request *request, const char *const *withheld);

/* Completes and sends `head`. `body` is the request's body, or NULL if that is still to come. */
int proxy_begin(struct request *request, GString *head, const GByteArray *body, bool keep_alive,
                struct error *err);
int proxy_receive(struct request *request, const void *data, size_t size, struct error *err);

/* Ends the request, and returns the reply's status. proxy_reply then makes the reply the answer. */
int proxy_await(struct request *request, struct error *err);
void proxy_reply(struct request *request);

/* Instead of passing a request on, answers that the connection is now the transport's stream. */
void proxy_switch(struct request *request);

/* A server's upgraded connections, which libmicrohttpd no longer ends by itself. */
struct upgrades {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    bool closing;
};

/* Shuts down each upgraded connection, and waits for its thread. */
void upgrades_close(struct upgrades *upgrades);
