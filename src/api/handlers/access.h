/* Which sandbox a request is for, and whether it may be served. */
#pragma once

#include "api/http/request.h"

/* Fills request->sandbox_id and request->guest_port. */
int access_read_destination(struct request *request, struct error *err);

/* Checks the peer key, which every request to the peer API must carry. */
int access_check_node(const struct request *request, struct error *err);

/* Checks the API key. `api_key` is NULL on a Unix socket, where no key is needed. */
int access_check_key(const struct request *request, const char *api_key, struct error *err);

/* Checks the token of the volume that the request names. */
int access_check_volume(struct request *request, struct error *err);

/*
 * Authorises a request of the data plane. Fills request->sandbox and request->agent, and may block
 * to wake the sandbox.
 */
int access_open_sandbox(struct request *request, struct error *err);

/*
 * For a signed URL that fits no sandbox on this node: returns the id of the cluster's sandbox that
 * it fits. Otherwise returns NULL. Free with g_free.
 */
char *access_find_signer_anywhere(struct request *request);

/*
 * Fails unless the request came over a Unix socket. The API key gives no right to the files and
 * ports of the daemon's host.
 */
int access_require_local(const struct request *request, const char *what, struct error *err);

/*
 * Returns a query string that authorises, for a day, requests whose parameter is `subject`. Free
 * with g_free.
 */
char *access_make_ticket(const struct service *service, const char *subject);
int access_check_ticket(struct request *request, struct error *err);
