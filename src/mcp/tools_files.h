/* The tools for files and the workspace. */
#pragma once

#include "mcp/invocation.h"

tool tool_file_read, tool_file_write, tool_workspace_diff, tool_workspace_apply;
