/* The tools for files in a sandbox. */
#pragma once

#include "mcp/invocation.h"

tool tool_file_read, tool_file_write, tool_file_edit;
