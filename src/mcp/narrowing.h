/*
 * Turns the server's create request into the one for a tool call. A call's arguments and its
 * snapshot or stage can narrow the network and the size, and can never widen them.
 */
#pragma once

#include "mcp/invocation.h"

/* `source` describes the snapshot or the stage to start from, or is NULL for the server's --from.
 */
json_t *narrowing_request(struct invocation *invocation, const json_t *source, struct error *err);
