/* Passing a client's request on to another node. */
#pragma once

#include "api/http/request.h"
#include "cluster/node.h"

/*
 * Opens request->passage to `node`, and sends what has come so far; see proxy_begin for `body`.
 * With `placed`, that node does not choose another. ERROR_UNAVAILABLE means that nothing was sent.
 */
int relay_begin(struct request *request, const struct node *node, const GByteArray *body,
                bool placed, struct error *err);

/* Makes that node's reply the answer. */
int relay_finish(struct request *request, struct error *err);

/* The second half of that, after proxy_await. */
void relay_reply(struct request *request);

/* Whether the node that passed it on has chosen this one. */
bool relay_was_placed(const struct request *request);
