/*
 * Admission: whether the host can take a start or a capture, by count, memory and disk. A refusal
 * is ERROR_LIMIT with the numbers. Any thread may call, and no call waits for room.
 */
#pragma once

#include "sandbox/supervisor.h"

/* Has the store's headroom count this host's VMs. Before any other thread runs. */
void capacity_attach(struct supervisor *supervisor);

/*
 * Registers a new sandbox, with a claim that lasts until it has started. If it `boots`, that is
 * from a boot snapshot, `boot` gets the claim for making one. Release that after a failure too.
 */
int capacity_register(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                      struct reservation *boot, struct error *err);

/* The same for all of a fork's children or none, and for the capture of their parent. */
int capacity_register_fork(struct supervisor *supervisor, GPtrArray *children,
                           uint64_t capture_bytes, struct reservation *capture, struct error *err);

/* For a paused one, whose `busy` the caller holds until capacity_settle. */
int capacity_reserve_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                            struct error *err);

/* Its start is over, for better or worse. The caller holds `busy`. */
void capacity_settle(struct sandbox *sandbox);

/* For the copy of its memory that a snapshot or a pause makes. */
int capacity_reserve_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct reservation *out, struct error *err);

/* How many more sandboxes of this size would be admitted now, after `first_bytes` of memory. */
int capacity_room(struct supervisor *supervisor, uint64_t memory_bytes, uint64_t first_bytes);

/* Ends the parked VMs, and drops the cached memory of snapshots that no sandbox shares. */
void capacity_reclaim(struct supervisor *supervisor);
