/* Requests for a server inside a guest, chosen by E2B's headers or host names, and passed through.
 */
#pragma once

#include "api/http/request.h"

extern const struct route guest_port_route;

/* Answers that the connection is now a byte stream to that port of request->sandbox. */
int guest_port_upgrade(struct request *request, int port, struct error *err);
