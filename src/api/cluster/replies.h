/* Idempotency keys: what makes sandboxes is done once, and its reply is kept for a day. */
#pragma once

#include "api/http/request.h"

struct replies;

struct replies *replies_new(void);
void replies_free(struct replies *replies);

/*
 * Returns the body of a 201. With a key, `attempt` is set: it must go into each sandbox's
 * `request`, and the work must go on if the client hangs up, so that its retry finds the result.
 */
typedef json_t *replies_maker(struct request *request, const char *attempt, struct error *err);

/* A failure is not kept, so its key may be tried again. */
int replies_once(struct request *request, replies_maker *make, struct error *err);
