/* Passes on requests for a server in a guest, which E2B's headers or host names select. */
#pragma once

#include "api/http/request.h"

extern const struct route guest_port_route;

/* Answers that the connection is now a byte stream to `port` of request->sandbox. */
int guest_port_upgrade(struct request *request, int port, struct error *err);
