/* A model's command, whose output is capped. */
#pragma once

#include "mcp/invocation.h"

/* Runs what the invocation's arguments describe, and returns the tool's result. */
json_t *mcp_command_run(struct invocation *invocation, const struct holding *holding,
                        struct error *err);
