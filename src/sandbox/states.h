/* The changes of a sandbox's state. Every caller holds the sandbox's `busy` lock. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"
#include "store/manifest.h"

enum entry {
    ENTER_NEW,         /* created or forked: a new identity and a new token */
    ENTER_RESUMED,     /* from its own saved memory */
    ENTER_REBOOTED,    /* from its own disk: the id and the token stay, the rest is new */
    ENTER_ROLLED_BACK, /* as ENTER_REBOOTED, but from a snapshot; see states_roll_back */
};

/*
 * The only way into SANDBOX_RUNNING. Restores `from`, unless the sandbox has a VM from the pool,
 * and reseals the guest. The sandbox is stored as running before its workload is thawed. After a
 * failure the VM is destroyed, and the state is unchanged.
 */
int states_enter_running(struct supervisor *supervisor, struct sandbox *sandbox,
                         struct capture *from, enum entry entry, struct error *err);

/*
 * As states_enter_running, with a new epoch. The sandbox may be running: its VM then runs on until
 * the new VM is stored as the sandbox's, and so after a failure too.
 */
int states_roll_back(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                     int64_t epoch, struct error *err);

struct paused_state {
    struct digest manifest;
    bool with_memory;
    uint64_t memory_bytes;
    bool unfrozen; /* this and the next are as in struct sandbox_record */
    bool without_hooks;
    const char *eviction; /* why the sandbox is evicted, or NULL */
};

/*
 * Marks as paused a sandbox whose state is in the store, and destroys its VM. After a failure the
 * sandbox is unchanged. The cluster is not told.
 */
int states_enter_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                        const struct paused_state *state, struct error *err);

/* Frees, now or soon, the stored state of a sandbox that is no longer paused. */
void states_drop_paused(struct supervisor *supervisor, const struct digest *manifest);

/* Marks the sandbox as failed and destroys its VM. Its folder stays, with the disk and the logs. */
void states_enter_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                         const struct error *why);

/* Lets clients reach a guest that has been adopted. */
void states_publish_vm(struct sandbox *sandbox);

/*
 * Fails with the reason unless the sandbox is running. A dead VM makes the sandbox failed or, if
 * its guest has rebooted, leaves it for the reaper to boot.
 */
int states_require_vm(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/*
 * As states_require_vm, but also fails if the sandbox is suspended. Finishes a reseal that was
 * interrupted.
 */
int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err);

/*
 * As risks_refuse, but TOLERATE_USUAL refuses nothing if the host's settings allow shared state or
 * the sandbox's runtime hooks are off.
 */
int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err);

/*
 * Reseeds and thaws the sandbox, and completes the report in `capture`, which may be NULL. After a
 * failure the capture must not be used, and the sandbox may have failed. A reseal that is
 * interrupted (see suspend.h) leaves the sandbox running, for states_require_running to finish.
 */
int states_resume_after_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                struct capture *capture, struct error *err);

/* Logs a warning, and adds it to the sandbox's report. This one does not need `busy`. */
void states_warn(struct sandbox *sandbox, const char *text);
