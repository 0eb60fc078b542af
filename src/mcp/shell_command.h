/* Runs a model's command line, and keeps as much of its output as a result may have. */
#pragma once

#include "mcp/invocation.h"

/* Runs the command that the tool's arguments describe, and returns the tool's result. */
json_t *shell_command_run(struct invocation *invocation, const struct mcp_sandbox *sandbox,
                          struct error *err);
