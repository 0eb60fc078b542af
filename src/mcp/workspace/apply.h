/* Writes a sandbox's changes to the user's project. */
#pragma once

#include "mcp/workspace/changes.h"

/*
 * Writes nothing if any affected file matches neither the baseline nor its new version. Each file
 * is replaced atomically, so the same call can be repeated after a failure part-way. Takes the
 * project's `contents` lock for writing.
 */
int apply_changes(struct project *project, const struct changes *changes, struct error *err);
