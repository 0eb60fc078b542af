/* The changes of a sandbox's state. Every caller holds the sandbox's `busy` lock. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"
#include "store/manifest.h"

struct paused_state {
    struct digest manifest;
    bool with_memory;
    uint64_t memory_bytes;
    json_t *stored;    /* as in struct sandbox_record */
    bool within_quota; /* the pause is refused if it would pass the tenant's quota */
    bool unfrozen;     /* this and the next are as in struct sandbox_record */
    bool without_hooks;
    const char *eviction; /* why the sandbox is evicted, or NULL */
};

/*
 * Marks as paused a sandbox whose state is in the store, and destroys its VM. After a failure the
 * sandbox is unchanged. The cluster is not told.
 */
int states_enter_paused(struct supervisor *supervisor, struct sandbox *sandbox,
                        const struct paused_state *state, struct error *err);

/* The purpose of the manifest that a pause stores, and that manifest. */
char *states_paused_purpose(const struct sandbox *sandbox);
struct manifest *states_paused_manifest(struct supervisor *supervisor,
                                        const struct sandbox *sandbox, struct error *err);

/* Frees, now or soon, the stored state of a sandbox that is no longer paused. */
void states_drop_paused(struct supervisor *supervisor, const struct digest *manifest);

/* Marks the sandbox as failed and destroys its VM. Its folder stays, with the disk and the logs. */
void states_enter_failed(struct supervisor *supervisor, struct sandbox *sandbox,
                         const struct error *why);

/*
 * For these three the caller also holds the sandbox's `lock`. states_publish_vmm lets the evictor
 * measure and suspend the VMM, and states_withdraw_vmm undoes that. states_publish_vm also lets
 * threads that do not hold `busy` reach the guest.
 */
void states_publish_vmm(struct sandbox *sandbox);
void states_withdraw_vmm(struct sandbox *sandbox);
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
int states_require_guest(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/* As states_require_guest, but also fails once the sandbox's last commit has begun. */
int states_require_running(struct supervisor *supervisor, struct sandbox *sandbox,
                           struct error *err);

/*
 * As risks_refuse, but TOLERATE_USUAL refuses nothing if the host's settings allow shared state or
 * the sandbox's runtime hooks are off.
 */
int states_refuse(const struct supervisor *supervisor, const struct spec *spec, const json_t *risks,
                  enum tolerance tolerance, struct error *err);

/*
 * Relaxes the limit on the sandbox's disk, before its hooks or its freeze; see vm/throttle.h. The
 * reseal that follows a freeze enforces the limit again.
 */
void states_relax_disk(struct sandbox *sandbox);

/*
 * Reseeds and thaws the sandbox, and completes the report in `capture`, which may be NULL. After a
 * failure the capture must not be used, and the sandbox may have failed. A reseal that is
 * interrupted (see suspend.h) leaves the sandbox running, for states_require_running to finish.
 */
int states_resume_after_capture(struct supervisor *supervisor, struct sandbox *sandbox,
                                struct capture *capture, struct error *err);

/* Logs a warning, and adds it to the sandbox's report. This one does not need `busy`. */
void states_warn(struct sandbox *sandbox, const char *text);
