/*
 * Where a daemon listens: its home's socket, a given address, the port of `ramet env`, and the peer
 * API.
 */
#pragma once

#include "api/http/listener.h"
#include "api/http/request.h"
#include "api/http/service.h"

struct endpoints;

/*
 * Sets service->endpoints, after a failure too. `extra` has no address if none was given. Takes
 * `peer`, the socket on which other nodes call, or -1.
 */
int endpoints_open(struct service *service, struct listener *extra, int peer, struct error *err);

/* Waits for every request to end. */
void endpoints_close(struct endpoints *endpoints);

/*
 * handle_loopback_open answers {url, api_key} of a plain port on loopback, which it opens if there
 * is none. Later daemons open the same port, so that a shell's variables stay true.
 * handle_loopback_close closes the port.
 */
handler handle_loopback_open, handle_loopback_close;

/* Answers with a sign-in link for the web console: on a Unix socket, for that port on loopback. */
handler handle_ui_link;
