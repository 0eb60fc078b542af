/* A server for the Model Context Protocol: JSON-RPC in lines, on standard input and output. */
#pragma once

#include "mcp/settings.h"

/* Serves until the client goes away or a signal arrives, and then removes what the model made. */
int mcp_serve(const struct mcp_settings *settings, struct error *err);
