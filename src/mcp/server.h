/* The Model Context Protocol: JSON-RPC in lines, on standard input and output. */
#pragma once

#include "mcp/settings.h"

/* Runs until the client goes or a signal comes, and then removes all that the model made. */
int mcp_serve(const struct mcp_settings *settings, struct error *err);
