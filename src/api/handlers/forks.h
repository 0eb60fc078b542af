/* The route that forks a sandbox. Its children may be on several nodes. */
#pragma once

#include "api/http/request.h"

/*
 * Returns E2B's item for each child on this node, and ties ephemeral children to the request's
 * connection.
 */
json_t *forks_items(struct request *request, const struct fork_request *fork,
                    const struct fork_result *result);
