/* The tools. tools.json describes them to the model, and says which arguments they take. */
#pragma once

#include "mcp/invocation.h"

/* Those that these settings offer, as tools/list gives them. */
json_t *tools_offered(const struct mcp_settings *settings);

/* Returns the result of a tools/call, in which a failure is text for the model. */
json_t *tools_call(const json_t *description, struct invocation *invocation);

/* Returns the structured result. */
typedef json_t *tool(struct invocation *invocation, struct error *err);

/* tools_sandbox.c */
tool tool_run, tool_create, tool_exec, tool_fork, tool_list, tool_remove, tool_snapshot_create,
    tool_snapshot_list;
/* tools_files.c */
tool tool_file_read, tool_file_write, tool_workspace_diff, tool_workspace_apply;
