/*
 * Exchanges over a Unix socket. libcurl could make them too, but loading it takes several times as
 * long as the whole of a command.
 */
#pragma once

#include "client/exchange.h"

/*
 * Blocks until the reply has ended. `*socket` is a connection to `path` from an earlier exchange,
 * or -1. Afterwards it is the connection for the next exchange, or -1. The caller closes it in the
 * end.
 */
enum exchange_result exchange_over_socket(struct http_exchange *exchange, const char *path,
                                          int *socket, struct error *err);
