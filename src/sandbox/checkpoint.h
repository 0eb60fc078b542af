/* A sandbox's state in the store: snapshots, pausing and resuming. Every call blocks. */
#pragma once

#include "artifacts/snapshots.h"
#include "sandbox/supervisor.h"

/*
 * Stores the sandbox's state, as snapshot_io_write does, for others to start from. The sandbox runs
 * on, or stays paused. `tolerance` counts only with the memory. The caller holds the store lock.
 */
struct manifest *checkpoint_save(struct supervisor *supervisor, struct sandbox *sandbox,
                                 bool with_memory, enum tolerance tolerance, uint64_t *added,
                                 struct error *err);

/* Saves the state under a name. Returns the snapshot's description. */
json_t *checkpoint_snapshot(struct supervisor *supervisor, struct sandbox *sandbox,
                            const struct snapshot_request *request, struct error *err);

/* Stores the state durably and ends the VMM. After a failure the sandbox runs on. */
int checkpoint_pause(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                     struct error *err);

/*
 * Returns 1 if the sandbox was resumed, and 0 if it was running. After a failure it is still
 * paused.
 */
int checkpoint_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boot_disk,
                      struct error *err);

/* Resumes a sandbox that is paused with its memory, if its policy has auto_resume. */
int checkpoint_wake(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);
