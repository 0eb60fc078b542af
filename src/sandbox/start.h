/* Makes a sandbox run from a capture. Every caller holds the sandbox's `busy` lock. */
#pragma once

#include "artifacts/origin.h"
#include "sandbox/supervisor.h"

enum entry {
    ENTER_NEW,         /* created or forked: a new identity and a new token */
    ENTER_RESUMED,     /* from its own saved memory */
    ENTER_REBOOTED,    /* from its own disk: the id and the token stay, the rest is new */
    ENTER_ROLLED_BACK, /* as ENTER_REBOOTED, but from a snapshot; see start_roll_back */
};

/*
 * The only way into SANDBOX_RUNNING. Restores `from`, unless the sandbox has a VM from the pool,
 * and reseals the guest. The sandbox is stored as running before its workload is thawed. After a
 * failure the VM is destroyed, and the state is unchanged.
 */
int start_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                  enum entry entry, struct error *err);

/*
 * As start_sandbox, with a new epoch. The sandbox may be running: its VM then runs on until
 * the new VM is stored as the sandbox's, and so after a failure too.
 */
int start_roll_back(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                    const struct origin *origin, int64_t epoch, struct error *err);
