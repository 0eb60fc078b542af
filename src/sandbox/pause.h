/* Pausing a sandbox to the store, and resuming it. Every call blocks. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"
#include "store/manifest.h"

/*
 * Stores the state durably and ends the VMM. The guest may refuse through a hook. After a failure
 * the sandbox runs on.
 */
int pause_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                  struct error *err);

/* As pause_sandbox, but also fails if the state would pass the tenant's quota of storage. */
int pause_within_quota(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                       struct error *err);

/*
 * A pause that the guest can neither refuse nor delay for long. Its hooks have until
 * `hooks_until_ms` on the monotonic clock. A guest that then does not freeze is stored as it runs,
 * with its memory. The caller has a store scope and holds `busy`.
 */
int pause_forcibly(struct supervisor *supervisor, struct sandbox *sandbox, bool with_memory,
                   int64_t hooks_until_ms, struct error *err);

/*
 * A forced pause that frees memory, and that pause_resume undoes when there is room. No hook runs,
 * the time to live runs on, and clients keep waiting for their commands.
 */
int pause_evict(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
                struct error *err);

/* Makes an evicted sandbox an ordinary paused one. `why` may be NULL. The caller holds `busy`. */
int pause_keep(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
               struct error *err);

/* Stores a failed sandbox's disk, which makes the sandbox paused without its memory. */
int pause_failed(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/*
 * Returns 1 if the sandbox was resumed, and 0 if it was running. After a failure it is still
 * paused. With `boot_disk`, a failed sandbox is resumed too.
 */
int pause_resume(struct supervisor *supervisor, struct sandbox *sandbox, bool boot_disk,
                 struct error *err);

/* Resumes the sandbox if it is still evicted. A failure that will last ends the eviction. */
int pause_resume_evicted(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/* Resumes a sandbox that is paused with its memory, if its policy has auto_resume. */
int pause_wake(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/*
 * These return a paused sandbox's state for a snapshot and for a fork, and refuse memory that is
 * not safe to copy. The caller has a store scope and holds `busy`. Without memory, the capture is
 * that of a boot.
 */
struct manifest *pause_copy(struct supervisor *supervisor, const struct sandbox *sandbox,
                            bool with_memory, enum tolerance tolerance, struct error *err);
struct capture *pause_capture(struct supervisor *supervisor, const struct sandbox *sandbox,
                              enum tolerance tolerance, struct error *err);
