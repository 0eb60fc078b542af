/* The reseal: what makes a restored guest its own machine before its workload runs. */
#pragma once

#include "sandbox/supervisor.h"

/* The arrays are the caller's, and any may be NULL. */
struct reseal_report {
    json_t *steps;    /* {name, ms} for each step that ended */
    json_t *warnings; /* texts */
    json_t *risks;    /* credentials that could not be revoked */

    /* Set by reseal_same if the guest kept its credentials. Its capture must then not be used. */
    bool spoiled;
    struct error why_spoiled;
};

struct reseal_options {
    int64_t epoch; /* which the sandbox's record may not have yet */
    bool new_identity;
    bool unfrozen;   /* the guest was saved as it ran, and is frozen first */
    bool evicted;    /* nobody asked for the pause, so a hook that fails is only a warning */
    bool same_agent; /* the agent connection is the one from before the pause */
};

/*
 * Reseals a sandbox whose VM vm_restore has just started, with every step but the thaw. On failure
 * the error names the step, and the caller must destroy the VM. The caller holds the sandbox's
 * `busy`.
 */
int reseal_new(struct supervisor *supervisor, struct sandbox *sandbox,
               struct reseal_options options, struct reseal_report *report, struct error *err);

/* The last step after reseal_new. Thaws the workload, and opens the gate. */
int reseal_thaw(struct supervisor *supervisor, struct sandbox *sandbox,
                struct reseal_report *report, struct error *err);

/*
 * Reseals a sandbox that runs on, after a capture or under a new daemon. If the workload is frozen,
 * a copy of its memory may exist, so the guest is reseeded before the thaw. The guest contains a
 * user's work, so a failure of runtimes, credentials or hooks is only a warning. The caller holds
 * the sandbox's `busy`.
 */
int reseal_same(struct supervisor *supervisor, struct sandbox *sandbox, enum guest_kind peer,
                struct reseal_report *report, struct error *err);

/* Thaws without a reseal. Only for a sandbox that was frozen but never captured. */
int reseal_uncaptured(struct sandbox *sandbox, struct error *err);

/* Warms up a pooled VM by a reseal without credentials or hooks. reseal_new must follow. */
int reseal_warm_up(const struct config *config, struct vm *vm, const struct spec *spec, bool thaw,
                   struct error *err);

/* Runs the image's hooks for one of HOOKS_*. */
int reseal_run_hooks(struct agent_conn *agent, const char *event, int64_t timeout_ms,
                     json_t *warnings, struct error *err);

/* Gives the guest a new SSH host key of `type`, whether or not it had such a key. */
int reseal_ssh_key(struct agent_conn *agent, const char *type, const char *id, struct wait wait,
                   struct error *err);
