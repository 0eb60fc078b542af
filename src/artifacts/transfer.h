/* A snapshot as one tar stream, for another home or host. docs/snapshots.md has the layout. */
#pragma once

#include "artifacts/snapshots.h"

/* Writes snapshot `name` to `out`. Checks the snapshot in full before writing anything. */
int transfer_export(struct artifacts *artifacts, const char *name, int out, struct error *err);

/*
 * Reads a snapshot from `in`, which is untrusted, and returns its description. A NULL request->name
 * takes the name in the archive, for `tenant`.
 */
json_t *transfer_import(struct artifacts *artifacts, const char *tenant, int in,
                        const struct snapshot_request *request, struct error *err);
