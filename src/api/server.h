/* An HTTP server on one listening socket, with a thread for each connection. */
#pragma once

#include "sandbox/host.h"

struct server;

/*
 * Takes `listener`. `api_key` is NULL on a Unix socket, whose file mode is its guard.
 * The eventfd `stop` is written when a client asks the daemon to end.
 */
struct server *server_start(struct host *host, int listener, const char *api_key, int stop,
                            struct error *err);

/* Closes every connection and waits for their requests to end. */
void server_stop(struct server *server);
DEFINE_CLEANUP(struct server *, server_stop)
