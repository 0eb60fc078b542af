/* Sandboxes in E2B's shapes. Each has ramet's own description under "ramet". */
#pragma once

#include "api/http/request.h"

/* What create, connect and fork return. It holds the access token. */
json_t *view_sandbox(const struct request *request, struct sandbox *sandbox);

/* What list returns. It holds no token. */
json_t *view_info(const struct sandbox_info *info);

/* Whether the query's `state` list takes in this state. E2B's clients know only two states. */
bool view_state_wanted(struct request *request, enum sandbox_state state);

/* Adds the tokens, and the domain under which this client reaches the sandbox's ports. */
void view_add_access(const struct request *request, json_t *view, const char *token);

/* The domain alone. `view` may be NULL. */
void view_add_domain(const struct request *request, json_t *view);

/* What E2B tells a command about its sandbox. */
json_t *view_variables(const struct sandbox *sandbox);
