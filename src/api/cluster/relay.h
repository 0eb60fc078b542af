/* Passing a client's request on to another node. */
#pragma once

#include "api/http/request.h"
#include "cluster/node.h"

/*
 * Opens request->proxy to `node`, and sends what has come so far; see proxy_begin for `body`. With
 * `placed`, that node does not choose another. ERROR_UNAVAILABLE means that nothing was sent.
 */
int relay_begin(struct request *request, const struct node *node, const GByteArray *body,
                bool placed, struct error *err);

/* Waits for the other node's reply, and makes it the answer. */
int relay_finish(struct request *request, struct error *err);

/* The second half of relay_finish, for a caller that has called proxy_await itself. */
void relay_reply(struct request *request);

/* Whether the request comes from a node that has already chosen this node for it. */
bool relay_was_placed(const struct request *request);
