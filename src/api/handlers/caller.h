/*
 * Who sends a request that concerns no running guest, and whether that caller may use the route.
 * Each check sets request->key for a tenant, and turns request->parameter into a stored name.
 */
#pragma once

#include "api/http/request.h"

/* Checks the peer key, which every request to the peer API must carry. */
int caller_check_node(const struct request *request, struct error *err);

/*
 * Checks the API key, or the web console's secret in its place. On a Unix socket, a client that
 * shows neither is the administrator.
 */
int caller_check_key(struct request *request, struct error *err);

/* Fails unless the administrator calls over a Unix socket. No key gives a right to the host's files
 * and ports. */
int caller_require_local(const struct request *request, const char *what, struct error *err);

/* The first returns the token that the caller gets for a volume's row. Free it with g_free. */
char *caller_volume_token(const struct request *request, const json_t *row);
int caller_check_volume(struct request *request, struct error *err);

/*
 * Returns a query string that authorises, for a day and while the caller's key lasts, requests
 * whose parameter is `subject`. Free with g_free.
 */
char *caller_make_ticket(const struct request *request, const char *subject);
int caller_check_ticket(struct request *request, struct error *err);
