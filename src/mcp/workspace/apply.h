/* Writing a sandbox's changes to the project. */
#pragma once

#include "mcp/workspace/changes.h"

/*
 * Writes nothing if any of the files is neither as the baseline has it nor already as it should be.
 * Each file is replaced whole, so after a later failure the same call can be made again.
 */
int apply_changes(struct project *project, const struct changes *changes, struct error *err);
