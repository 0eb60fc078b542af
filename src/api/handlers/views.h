/* Sandboxes as E2B's API describes them. Each view has ramet's own description under "ramet". */
#pragma once

#include "api/http/request.h"

/* What create, connect and fork return. It contains the access token. */
json_t *view_sandbox(const struct request *request, struct sandbox *sandbox);

/* What list returns. It contains no token. */
json_t *view_info(const struct sandbox_info *info);

/* Whether the query's `state` list includes `state`. E2B's clients know only two states. */
bool view_state_wanted(struct request *request, enum sandbox_state state);

/* Adds this client's tokens, from the sandbox's own, and the domain under which this client reaches
 * the sandbox's ports. */
void view_add_access(const struct request *request, json_t *view, const char *token);

/* Adds only the domain. */
void view_add_domain(const struct request *request, json_t *view);

/* The environment variables in which E2B tells a command about its sandbox. */
json_t *view_variables(const struct sandbox *sandbox);
