/*
 * Idempotency keys: a request that makes sandboxes is carried out once, and its reply is kept for a
 * day. Each sandbox's record names the attempt that made it, so a retry can remove the sandboxes
 * that no client has learnt of.
 */
#pragma once

#include "api/http/request.h"

/* The keys whose requests are under way. */
struct idempotency *idempotency_new(void);
void idempotency_free(struct idempotency *idempotency);

/*
 * Returns the body of a 201. With an idempotency key, `attempt` is not NULL. It must then go into
 * each sandbox's record, and the work must go on if the client hangs up, so that its retry finds
 * the result.
 */
typedef json_t *reply_maker(struct request *request, const char *attempt, struct error *err);

/* Answers the request. A failure is not stored, so a failed request's key may be used again. */
int idempotency_reply(struct request *request, reply_maker *make, struct error *err);

/* Removes this node's sandboxes that `last`, or an attempt before it in its series, has made. */
void idempotency_undo_here(struct supervisor *supervisor, const char *last);

/* A digest of the header Idempotency-Key, which the request must have. No two API keys share one.
 */
struct digest idempotency_key(const struct request *request);
