/* The table of tools. tools.json describes the tools to the model, and defines their arguments. */
#pragma once

#include "mcp/invocation.h"

/* Returns the tools that these settings offer, in the form of tools/list. */
json_t *tools_offered(const struct mcp_settings *settings);

/* Runs a tool, and returns the result for tools/call. A failure becomes text for the model. */
json_t *tools_call(const json_t *description, struct invocation *invocation);
