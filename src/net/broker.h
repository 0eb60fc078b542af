/* http://ramet.internal/: a sandbox's identity, and requests that get a secret on their way out. */
#pragma once

#include "net/flow.h"

/* Serves one request. */
void broker_serve(struct flow *flow);

/* Whether the broker's rules allow this. `target` follows the broker's name, and has any query. */
bool broker_allows(const struct config_broker *broker, const char *method, const char *target,
                   const char **why);
