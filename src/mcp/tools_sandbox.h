/* The tools for sandboxes, commands, ports and snapshots. */
#pragma once

#include "mcp/invocation.h"

tool tool_run, tool_create, tool_exec, tool_fork, tool_rollback, tool_list, tool_remove, tool_port,
    tool_snapshot_create, tool_snapshot_list;
