/* A request that is passed on, as it comes, to another HTTP server; and its reply, passed back. */
#pragma once

#include "api/request.h"

/* The byte stream to that server. */
struct carrier {
    /* Returns 1 if the server has stopped reading. Its reply says why. */
    int (*send)(struct carrier *carrier, const void *data, size_t size, struct error *err);

    /* Appends to `input`. Returns 0 once there is no more, and otherwise 1. */
    int (*receive)(struct carrier *carrier, struct error *err);

    /* After an upgrade: sends `input` to the socket, then joins the two until the server ends. */
    void (*relay)(struct carrier *carrier, int fd);
    int (*explain_nonsense)(struct carrier *carrier, struct error *err);

    /* Frees it, but for `input`. `whole` if the request and its reply both came to their ends. */
    void (*close)(struct carrier *carrier, bool whole);

    struct request *request;
    GByteArray *input;
};

/* Sets request->passage, which owns the carrier, and the carrier's last two members. */
void passage_open(struct request *request, struct carrier *carrier);
void passage_close(struct request *request);

/* The first line and the client's headers, but for `withheld`, in lower case, and the link's. */
GString *passage_head(const struct request *request, const char *const *withheld);

/* Completes and sends it. `body` is the request's, or NULL if that is still to come. */
int passage_begin(struct request *request, GString *head, const GByteArray *body, bool keep_alive,
                  struct error *err);
int passage_receive(struct request *request, const void *data, size_t size, struct error *err);

/* Ends the request, and returns the reply's status. Then passage_reply makes that the answer. */
int passage_await(struct request *request, struct error *err);
void passage_reply(struct request *request);

/* In place of all those: answers that the connection is now the carrier's byte stream. */
void passage_switch(struct request *request);
