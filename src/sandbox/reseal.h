/* The reseal: what makes a restored guest its own machine before its workload runs. */
#pragma once

#include "sandbox/supervisor.h"

/* The arrays are the caller's, and any may be NULL. */
struct reseal_report {
    json_t *steps;    /* {name, ms} for each that ended */
    json_t *warnings; /* texts */
    json_t *risks;    /* credentials that could not be revoked */

    /* From reseal_same: the guest kept its credentials, so its capture must not be used. */
    bool spoiled;
    struct error why_spoiled;
};

/*
 * For a sandbox whose VM vm_restore has just started. Runs every step, thaws the workload last, and
 * opens the link's gate. On failure the error names the step, and the caller must destroy the VM.
 * The caller of this and of the next holds the sandbox's `busy`.
 */
int reseal_new(struct supervisor *supervisor, struct sandbox *sandbox, bool new_identity,
               struct reseal_report *report, struct error *err);

/*
 * For a sandbox that goes on: after a capture, or under a new daemon. If its workload is frozen, a
 * copy of its memory may exist, so it is reseeded before the thaw. It holds someone's work, so
 * runtimes, credentials or hooks that fail are only a warning.
 */
int reseal_same(struct supervisor *supervisor, struct sandbox *sandbox, enum guest_kind peer,
                struct reseal_report *report, struct error *err);

/* Only thaws a sandbox that was frozen and not captured, so that no copy of its memory exists. */
int reseal_uncaptured(struct sandbox *sandbox, struct error *err);

/* For a parked VM: a reseal with no credentials and no hooks. A real one must follow. */
int reseal_warm_up(const struct config *config, struct vm *vm, const struct spec *spec, bool thaw,
                   struct error *err);

/* Runs the image's hooks for one of HOOKS_*. */
int reseal_run_hooks(const struct config *config, struct agent_conn *agent, const char *event,
                     json_t *warnings, struct error *err);

/* Gives the guest a new host key of one type, whether it had one or not. */
int reseal_ssh_key(struct agent_conn *agent, const char *type, const char *id, struct wait wait,
                   struct error *err);
