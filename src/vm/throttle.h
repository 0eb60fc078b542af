/*
 * The limit on the rate of a VM's writable disk, which its VMM enforces.
 *
 * A freeze and a reseal have deadlines, and can wait for all the writes that a guest has pending.
 * So for those the limit is relaxed: the guest gets an allowance that is larger than its memory,
 * and is held to its rate beyond that. A guest that drags such a step out thus gains nothing more.
 *
 * For a VM without a limit, no call reaches the VMM. The other calls block until the VMM answers.
 */
#pragma once

#include "config/rates.h"
#include "vmm/vmm.h"

struct throttle {
    struct disk_limit limit; /* with the allowances that throttle_relax gives */
    bool in_force;           /* the VMM is known to have a limit */
};

/* Chooses the limit. It takes effect with the next throttle_relax or throttle_enforce. */
void throttle_choose(struct throttle *throttle, const struct rates *rates, uint64_t memory_bytes);

/* Puts the limit in force with a whole new allowance. */
int throttle_relax(struct throttle *throttle, struct vmm *vmm, struct error *err);

/* Puts the limit in force with no allowance. Fails only if that leaves the VM with no limit. */
int throttle_enforce(struct throttle *throttle, struct vmm *vmm, struct error *err);

/*
 * Call these before and after the VMM saves its device state. They keep the limit out of that
 * state, so that no restored VM starts with one. The second leaves the limit relaxed.
 */
int throttle_begin_save(struct throttle *throttle, struct vmm *vmm, struct error *err);
void throttle_end_save(struct throttle *throttle, struct vmm *vmm);
