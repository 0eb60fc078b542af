/* Where a daemon listens: its home's socket, an address that it was given, and `ramet env`'s port.
 */
#pragma once

#include "api/http/listener.h"
#include "api/http/service.h"

struct endpoints;

/*
 * Sets service->endpoints, after a failure too. `extra` has no address if none was given. Takes
 * `link`, the socket on which other nodes call, or -1.
 */
int endpoints_open(struct service *service, struct listener *extra, int link, struct error *err);

/* Waits for every request to end. */
void endpoints_close(struct endpoints *endpoints);

/*
 * {url, api_key} of a plain port on loopback, which is opened if there is none. Later daemons
 * open the same one, so that a shell's variables stay true.
 */
json_t *endpoints_open_loopback(struct endpoints *endpoints, struct error *err);

/* Closes that port for good. Not from one of its own requests. */
int endpoints_close_loopback(struct endpoints *endpoints, struct error *err);
