/* Changes as a unified diff. */
#pragma once

#include "mcp/workspace/changes.h"

/* Up to about `most` bytes; if it has to stop there, it says so and sets `*truncated`. Free with
 * g_free. */
char *diff_render(const struct changes *changes, size_t most, bool *truncated, struct error *err);
