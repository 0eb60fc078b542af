/* Which sandbox a request is for, and whether it may be served. */
#pragma once

#include "api/http/request.h"

/* Fills request->sandbox_id and request->guest_port. */
int access_read_destination(struct request *request, struct error *err);

/* On the link between nodes, for every request. */
int access_check_node(const struct request *request, struct error *err);

/* `api_key` is NULL on a Unix socket. */
int access_check_key(const struct request *request, const char *api_key, struct error *err);

/* For the data plane. Fills request->sandbox and request->link, and may wake the sandbox. */
int access_open_sandbox(struct request *request, struct error *err);

/* The id of the sandbox, on any node, whose signed URL this is; or NULL. Free with g_free. */
char *access_find_signer_anywhere(struct request *request);

/* The API key gives no right to the files and ports of the daemon's host. */
int access_require_local(const struct request *request, const char *what, struct error *err);

/* A query that allows, for a day, requests whose parameter is `subject`. Free with g_free. */
char *access_make_ticket(const struct service *service, const char *subject);
int access_check_ticket(struct request *request, struct error *err);
