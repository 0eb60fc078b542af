/*
 * Attempts at a request that has an idempotency key. Each sandbox's `request` names the attempt
 * that made it, so a retry can remove what nobody has learnt of.
 */
#pragma once

#include "api/http/request.h"

/* The one after `earlier`, or with NULL the first of a new series. Free with g_free. */
char *attempts_next(const char *earlier);

/* Removes, on all nodes, what `last` and those before it in its series have made. */
int attempts_undo(struct request *request, const char *last, struct error *err);
