/* Which node of a cluster serves a request. On a host of its own, each of these is local. */
#pragma once

#include "api/http/request.h"

/* Before anything else. Fails while this node is without its lease, but for routes about itself. */
int dispatch_admit(struct request *request, struct error *err);

/* For the data plane and uploads, before their bodies. Sets request->passage if it is passed on. */
int dispatch_begin(struct request *request, struct error *err);

/* For the control plane: runs the route's handler here, or passes the request on. */
int dispatch_handle(struct request *request, const GByteArray *body, struct error *err);
