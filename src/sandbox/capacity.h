/*
 * Capacity checks: whether the host can take a start or a capture, by count, memory and disk. A
 * refusal is ERROR_LIMIT with the numbers. Any thread may call, and no call waits for room.
 */
#pragma once

#include "sandbox/supervisor.h"

/* Makes the store's reservations count this host's VMs. Call it before other threads run. */
void capacity_attach(struct supervisor *supervisor);

/*
 * Adds a new sandbox to the table, with a reservation that lasts until the sandbox has started.
 * `boots` says that it starts from a boot snapshot; `boot` then gets the reservation for making
 * that snapshot. Release `boot` after a failure too.
 */
int capacity_register(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                      struct reservation *boot, struct error *err);

/* Registers all of a fork's children or none, and reserves memory for the parent's capture. */
int capacity_register_fork(struct supervisor *supervisor, GPtrArray *children,
                           uint64_t capture_bytes, struct reservation *capture, struct error *err);

/*
 * Reserves room for the next VM of a sandbox that has run before, and makes the sandbox count as
 * live. The caller holds `busy` until capacity_release.
 */
int capacity_reserve_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boots,
                            struct error *err);

/*
 * Releases the reservation for a sandbox's start, whether or not the start succeeded. A sandbox
 * that does not run yet is paused or failed again. The caller holds `busy`.
 */
void capacity_release(struct sandbox *sandbox);

/* Reserves room to boot a sandbox's disk and capture the result. */
int capacity_reserve_boot(struct supervisor *supervisor, const struct sandbox *sandbox,
                          struct reservation *out, struct error *err);

/* Reserves room for a VM in which a failed sandbox's files are read. */
int capacity_reserve_reader(struct supervisor *supervisor, const struct sandbox *sandbox,
                            struct reservation *out, struct error *err);

/* Reserves room for the copy of a sandbox's memory that a snapshot makes. */
int capacity_reserve_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct reservation *out, struct error *err);

/* How many more sandboxes of this size would fit now, after `first_bytes` of memory. */
int capacity_room(struct supervisor *supervisor, uint64_t memory_bytes, uint64_t first_bytes);

/* Ends the pooled VMs, and drops the cached memory of paused sandboxes and of unused snapshots. */
void capacity_reclaim(struct supervisor *supervisor);

/*
 * After a failed start: if it lacked room, and waiting could help, puts E2B's words for that before
 * the error. Harbor and the Python package wait only for a refusal with those words. `needed` is
 * how many sandboxes it needs to run at once. Returns -1.
 */
int capacity_invite_to_wait(struct supervisor *supervisor, int needed, struct error *err);
