/*
 * Serves http://ramet.internal/ to a guest: the sandbox's identity, and the brokers, which add a
 * secret to a request on its way out.
 */
#pragma once

#include "net/exchange.h"

/* Serves one request on the flow's thread, and blocks until the response has been sent. */
void broker_serve(struct flow *flow);

/*
 * Whether the broker's rules allow a request. `target` is the path after the broker's name, with
 * any query. `why` is the reason for a refusal.
 */
bool broker_allows(const struct config_broker *broker, const char *method, const char *target,
                   const char **why);

/* As broker_allows, for a whole request, which may ask to become a WebSocket. */
bool broker_allows_request(const struct config_broker *broker, const struct http_head *head,
                           const char *target, const char **why);

/* Returns a new copy of what follows a broker's name or base path, with a slash at its start. */
char *broker_rooted(const char *rest);

/*
 * Passes on a request that the broker allows, with its secret. `target` is the whole path and query
 * at the upstream. The exchange must not be connected to any other server.
 */
void broker_forward(struct exchange *exchange, const struct config_broker *broker,
                    const char *target);
