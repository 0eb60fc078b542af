/* The reseal: what makes a restored guest its own machine before its workload runs. */
#pragma once

#include "sandbox/vm.h"

struct identity {
    const char *id;
    const char *parent; /* NULL for a sandbox that was created, not forked */
    int64_t epoch;
    int64_t index;
};

/*
 * For a guest that vm_restore has just started. Runs every step, thaws the workload last, and
 * opens the link's gate. Appends {name, ms} to `steps` for each step that ended. On failure the
 * error names the step, and the caller must destroy the VM. With `identity` NULL, the guest keeps
 * its own.
 */
int reseal_new(struct vm *vm, const struct identity *identity, int64_t step_timeout_ms,
               json_t *steps, struct error *err);

/* The same up to the thaw, which is left out. A real reseal must follow. */
int reseal_rehearse(struct vm *vm, const struct identity *identity, int64_t step_timeout_ms,
                    struct error *err);

/*
 * For a guest that goes on under its own identity: after a capture, or under a new daemon. If its
 * workload is frozen, a copy of its memory may exist, so it is reseeded before the thaw.
 */
int reseal_same(struct vm *vm, enum link_peer peer, struct error *err);

/* Gives the guest a new host key of one type, whether it had one or not. */
int reseal_ssh_key(struct link *link, const char *type, const char *id, struct wait wait,
                   struct error *err);
