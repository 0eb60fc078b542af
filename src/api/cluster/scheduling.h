/* Requests for which a node is to be chosen. `body` is the request's. */
#pragma once

#include "api/http/request.h"

/* Answers it through the best node that does not refuse it for want of room. */
int scheduling_create(struct request *request, const GByteArray *body, struct error *err);

/* Likewise for a paused sandbox, and then returns 1. For any other, it is lookup_owner. */
int scheduling_resume(struct request *request, const GByteArray *body, struct error *err);

/* Begins to pass it to the node that builds its template, unless that is this one. */
int scheduling_build(struct request *request, const GByteArray *body, struct error *err);
