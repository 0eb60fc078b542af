/* An HTTP server on one listening socket, with a thread for each connection. */
#pragma once

#include "api/http/listener.h"
#include "api/http/service.h"

struct server;

enum server_kind {
    SERVER_OPEN,     /* for whoever reaches it and has a key */
    SERVER_OWN_USER, /* on IPv4's loopback, for the daemon's own user and for root */
    SERVER_PEER,     /* for other nodes */
};

/*
 * Starts a server, which owns `listener`. `api_key` is the administrator's, and is NULL on a Unix
 * socket, which its file mode protects. `tls` is NULL for plain HTTP.
 */
struct server *server_start(struct service *service, int listener, enum server_kind kind,
                            const char *api_key, const struct tls *tls, struct error *err);

/* As server_start, for the peer API. */
struct server *server_start_peer(struct service *service, int listener, struct error *err);

/* Closes every connection and waits for their requests to end. */
void server_stop(struct server *server);
DEFINE_CLEANUP(struct server *, server_stop)
