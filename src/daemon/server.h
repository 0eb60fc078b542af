/* An HTTP server on one listening socket, with a thread for each connection. */
#pragma once

#include "api/http/listener.h"
#include "api/http/service.h"

struct server;

/* Takes `listener`. `api_key` is NULL on a Unix socket, whose file mode is its guard. So may `tls`
 * be. */
struct server *server_start(struct service *service, int listener, const char *api_key,
                            const struct tls *tls, struct error *err);

/* The same for the link between nodes. */
struct server *server_start_peer(struct service *service, int listener, struct error *err);

/* Closes every connection and waits for their requests to end. */
void server_stop(struct server *server);
DEFINE_CLEANUP(struct server *, server_stop)
