/* A snapshot as one tar stream, for another home or host. docs/snapshots.md has the layout. */
#pragma once

#include "artifacts/snapshots.h"

/* Checks the snapshot in full before it writes anything. */
int transfer_export(struct artifacts *artifacts, const char *name, int out, struct error *err);

/* The stream is hostile. request->name NULL takes the archive's. Returns the description. */
json_t *transfer_import(struct artifacts *artifacts, int in, const struct snapshot_request *request,
                        struct error *err);
