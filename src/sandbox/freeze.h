/* Freezing a running sandbox, to capture, scan or halt it. Every caller holds its `busy` lock. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"
#include "store/manifest.h"

/*
 * Freezes and captures the sandbox. With `sync`, the captured disk can boot without the memory.
 * Whatever the result, states_resume_after_capture must follow.
 */
struct capture *freeze_and_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                   bool sync, enum tolerance tolerance, struct error *err);

/* Freezes the sandbox just long enough to return what a capture would report. */
json_t *freeze_and_scan(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

struct quiesce {
    int64_t hooks_ms; /* the time for the before-capture hooks; none run unless it is positive */
    bool forced;      /* the sandbox is halted even if its hooks fail or it does not freeze */
};

struct halt {
    struct capture *capture; /* see vm_halt; NULL after a failure */
    bool hooks_ran;          /* and succeeded */
    bool frozen;
    bool stopped; /* vm_halt was called */
};

/*
 * Freezes, syncs and halts the sandbox. A suspended sandbox is always halted by force, and without
 * its hooks. Unless the sandbox is then paused, freeze_undo_halt must follow.
 */
struct halt freeze_and_halt(struct supervisor *supervisor, struct sandbox *sandbox,
                            struct quiesce quiesce, struct error *err);

/* Fails, with the reason, only if the sandbox has failed. */
int freeze_undo_halt(struct supervisor *supervisor, struct sandbox *sandbox,
                     const struct halt *halt, struct error *err);

/* As snapshot_io_write, for a capture of this sandbox. This one does not need `busy`. */
struct manifest *freeze_write(struct supervisor *supervisor, struct sandbox *sandbox,
                              struct capture *capture, bool with_memory, uint64_t *added,
                              struct error *err);
