/* A request that is passed on, as it comes, to another HTTP server; and its reply, passed back. */
#pragma once

#include "api/http/request.h"

/* The byte stream to that server. */
struct transport {
    /* Returns 1 if the server has stopped reading. Its reply says why. */
    int (*send)(struct transport *transport, const void *data, size_t size, struct error *err);

    /* Appends to `input`. Returns 0 once there is no more, and otherwise 1. */
    int (*receive)(struct transport *transport, struct error *err);

    /* After an upgrade: sends `input` to the socket, then joins the two until the server ends. */
    void (*relay)(struct transport *transport, int fd);
    int (*explain_nonsense)(struct transport *transport, struct error *err);

    /* Frees it, but for `input`. `whole` if the request and its reply both came to their ends. */
    void (*close)(struct transport *transport, bool whole);

    struct request *request;
    GByteArray *input;
};

/* Sets request->passage, which owns the carrier, and the carrier's last two members. */
void proxy_open(struct request *request, struct transport *transport);
void proxy_close(struct request *request);

/* The first line and the client's headers, but for `withheld`, in lower case, and the link's. */
GString *proxy_head(const struct request *request, const char *const *withheld);

/* Completes and sends it. `body` is the request's, or NULL if that is still to come. */
int proxy_begin(struct request *request, GString *head, const GByteArray *body, bool keep_alive,
                struct error *err);
int proxy_receive(struct request *request, const void *data, size_t size, struct error *err);

/* Ends the request, and returns the reply's status. Then proxy_reply makes that the answer. */
int proxy_await(struct request *request, struct error *err);
void proxy_reply(struct request *request);

/* In place of all those: answers that the connection is now the carrier's byte stream. */
void proxy_switch(struct request *request);

/* A server's upgraded connections, which libmicrohttpd no longer ends by itself. */
struct upgrades {
    GMutex lock;
    GCond changed;
    GQueue sockets;
    bool closing;
};

/* Shuts each of them down, and waits for its thread. */
void upgrades_close(struct upgrades *upgrades);
