/* Choosing the node for a request. `body` is the request's body, or NULL as for proxy_begin. */
#pragma once

#include "api/http/request.h"

/*
 * Begins to pass the request to the sandbox's owner, unless that is this node. A sandbox that has
 * no owner is taken by a node that could resume it.
 */
int scheduling_owner(struct request *request, const char *reference, const GByteArray *body,
                     struct error *err);

/* Answers the request through the best node that does not refuse it for want of room. */
int scheduling_create(struct request *request, const GByteArray *body, struct error *err);

/*
 * Answers a request for a paused sandbox as scheduling_create does, and returns 1. For a sandbox in
 * any other state, acts as scheduling_owner.
 */
int scheduling_resume(struct request *request, const GByteArray *body, struct error *err);

/* Begins to pass the request to the node that builds its template, unless that is this node. */
int scheduling_build(struct request *request, const GByteArray *body, struct error *err);
