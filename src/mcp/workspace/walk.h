/* What is in a guest's workspace now. The guest is hostile, so each name that it gives is checked.
 */
#pragma once

#include "mcp/workspace/baseline.h"

/*
 * Returns the entries of its files and links by their relative paths, without .git, and without
 * what the project ignores unless the baseline has it. What it cannot carry goes to `skipped`.
 */
json_t *walk_workspace(struct project *project, const struct baseline *baseline,
                       struct client *client, const struct target *target, json_t *skipped,
                       struct error *err);

void walk_skip(json_t *skipped, const char *path, const char *reason);
