/*
 * Suspending a running sandbox's VMM with SIGSTOP, and waiting for a sandbox that cannot run just
 * now. Any thread may call, and nothing here waits for `busy` except suspend_seize.
 *
 * A thread that waits for a suspended guest's hook, freeze or reseal gives up at once, and so frees
 * `busy`. Commands and file calls keep waiting.
 */
#pragma once

#include "sandbox/supervisor.h"

/* Suspends the VMM, if there is one. `why` completes "sandbox X is suspended: ...". */
void suspend_begin(struct supervisor *supervisor, struct sandbox *sandbox, enum suspend_cause cause,
                   const char *why);

/* Takes a cause away. The VMM continues once it has none left. */
void suspend_end(struct supervisor *supervisor, struct sandbox *sandbox, enum suspend_cause cause);

/* Lets a suspended VMM run for a pause or a capture. The caller holds `busy`. */
void suspend_exempt(struct sandbox *sandbox, enum exemption exemption);

/* Forgets every suspension, as the VM ends. The caller holds the sandbox's `lock`. */
void suspend_forget(struct sandbox *sandbox);

/* Whether the VMM is stopped right now, so that it would answer no request. */
bool suspend_is_stopped(struct sandbox *sandbox);

/* Fails with the reason if the sandbox is suspended for any cause but the cluster's lease. */
int suspend_check(struct sandbox *sandbox, struct error *err);

/* As suspend_check, but also fails while suspend_seize's deadline is past. */
int suspend_check_unhurried(struct sandbox *sandbox, struct error *err);

/*
 * Locks `busy`. From `deadline_ms` on the monotonic clock, the lock's holder no longer waits for
 * the guest, and fails with `why`. Returns false, without the lock, if the holder keeps it for some
 * seconds more, as it does during a boot or a merge of layers.
 */
bool suspend_seize(struct sandbox *sandbox, int64_t deadline_ms, const char *why);

/*
 * Blocks while the sandbox reboots, or while it is suspended or paused for lack of room. The wait
 * tells the evictor that a client wants the sandbox. Fails with the reason if the wait takes too
 * long.
 */
int suspend_await(struct sandbox *sandbox, int hangup_fd, struct error *err);

/* How a sandbox uses the host, for the evictor. Times are on the monotonic clock. */
struct activity {
    enum sandbox_state state;
    bool evicted;
    unsigned suspended; /* the causes */
    int64_t since_ms;   /* when it last began to run, or was suspended or evicted */
    int64_t idle_ms;    /* since a client last used it or waited for it */
    uint64_t
        stored_bytes; /* if it is evicted: the memory that its resume will load, or 0 if unknown */
};

struct activity suspend_activity(struct sandbox *sandbox);
