/* The tools that compare a sandbox's workspace with the project, and move changes between them. */
#pragma once

#include "mcp/invocation.h"

tool tool_workspace_diff, tool_workspace_apply, tool_workspace_sync;
