/* The changes of a sandbox's state. Every caller holds the sandbox's `busy` lock. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"

enum entry {
    ENTER_NEW,      /* created or forked: a new identity and a new token */
    ENTER_RESUMED,  /* from its own saved memory */
    ENTER_REBOOTED, /* from its own saved disk: the id and the token stay, the rest is new */
};

/*
 * The only way into SANDBOX_RUNNING. Restores `from`, unless the sandbox has a VM from the pool,
 * and reseals the guest. After a failure the VM is destroyed, its logs remain, and the state is
 * unchanged.
 */
int states_enter_running(struct supervisor *supervisor, struct sandbox *sandbox,
                         struct capture *from, enum entry entry, struct error *err);

/*
 * Marks as paused a sandbox whose state is stored under `manifest`, and destroys its VM. After a
 * failure the sandbox is unchanged. The cluster is not told.
 */
int states_enter_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                        const struct digest *manifest, bool with_memory, struct error *err);

/* Marks the sandbox as failed and destroys its VM. The record and the logs stay for a day. */
void states_enter_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                         const struct error *why);

/* Lets clients reach a guest that has been adopted. */
void states_publish_vm(struct sandbox *sandbox);

/* Writes the sandbox's record to the catalog and, in a cluster, to etcd. */
int states_persist(struct supervisor *supervisor, struct sandbox *sandbox, bool durable,
                   struct error *err);

/* Fails with the reason unless the sandbox is running. A dead VM makes the sandbox failed. */
int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err);

/*
 * As risks_refuse, but TOLERATE_USUAL refuses nothing if the host's settings allow shared state or
 * the sandbox's runtime hooks are off.
 */
int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err);

/*
 * Freezes and captures a running sandbox. With `sync`, the captured disk can boot without the
 * memory. Whatever the result, states_resume_after_capture must follow.
 */
struct capture *states_capture(struct supervisor *supervisor, struct sandbox *sandbox, bool sync,
                               enum tolerance tolerance, struct error *err);

/* Freezes a running sandbox just long enough to return what a capture would report. */
json_t *states_scan_processes(struct supervisor *supervisor, struct sandbox *sandbox,
                              struct error *err);

/*
 * Reseeds and thaws the sandbox, and completes the report in `capture`, which may be NULL. After a
 * failure the capture must not be used, and the sandbox may have failed.
 */
int states_resume_after_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                struct capture *capture, struct error *err);

void states_remove_folder(struct supervisor *supervisor, struct sandbox *sandbox);
