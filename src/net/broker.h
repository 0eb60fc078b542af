/*
 * Serves http://ramet.internal/ to a guest: the sandbox's identity, and the brokers, which add a
 * secret to a request on its way out.
 */
#pragma once

#include "net/flow.h"

/* Serves one request on the flow's thread, and blocks until the response has been sent. */
void broker_serve(struct flow *flow);

/*
 * Whether the broker's rules allow a request. `target` is the path after the broker's name, with
 * any query. `why` is the reason for a refusal.
 */
bool broker_allows(const struct config_broker *broker, const char *method, const char *target,
                   const char **why);

/*
 * Overwrites each occurrence of `secret` in `bytes`. Returns how many bytes can be sent now; the
 * rest may be the start of another occurrence.
 */
size_t broker_hide_secret(GByteArray *bytes, const char *secret);
