/* Sandboxes in E2B's shapes. Each has ramet's own description under "ramet". */
#pragma once

#include "api/request.h"

/* What create, connect and fork return. It holds the access token. */
json_t *view_sandbox(struct sandbox *sandbox);

/* What list returns. It holds no token. */
json_t *view_info(struct sandbox *sandbox);

/* Whether the query's `state` list takes in this view. E2B's clients know only two states. */
bool view_state_wanted(struct request *request, const json_t *view);

void view_add_tokens(json_t *view, struct sandbox *sandbox);
