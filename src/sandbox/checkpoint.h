/* Snapshots of a sandbox. Every call blocks. */
#pragma once

#include "artifacts/snapshots.h"
#include "sandbox/supervisor.h"

/*
 * Stores the sandbox's state, as snapshot_io_write does, for others to start from. The sandbox
 * keeps its own state. `tolerance` counts only with the memory. The caller has a store scope.
 */
struct manifest *checkpoint_save(struct supervisor *supervisor, struct sandbox *sandbox,
                                 bool with_memory, enum tolerance tolerance, uint64_t *added,
                                 struct error *err);

/* Saves the state under a name. Returns the snapshot's description. */
json_t *checkpoint_snapshot(struct supervisor *supervisor, struct sandbox *sandbox,
                            const struct snapshot_request *request, struct error *err);
