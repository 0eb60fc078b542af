/*
 * Tells a later daemon which memory image a VMM has mapped. The disk server keeps the segments and
 * their plan. In a VM without one, the mapper does.
 *
 * A segment has windows that the guest's ancestors have since overwritten. So a VMM that has a disk
 * server keeps no descriptor of such a segment, and is not believed about what it has mapped.
 */
#pragma once

#include "vmm/mapper/mapper.h"
#include "vmm/vmm.h"

/*
 * Returns a new file with a struct mapper_plan for `runs`, an array of struct memory_run. The runs
 * of vmm->patched follow in the file, and a mapper ignores them.
 */
int memory_plan_write(const struct vmm *vmm, const GArray *runs, struct error *err);

/* Has the disk server keep vmm->memory and vmm->patched, in place of what it had. */
int memory_plan_keep(const struct vmm *vmm, struct error *err);

/*
 * Sets vmm->memory, vmm->patched and vmm->mapped_at. Without a disk server, they come from the
 * descriptors that the mapper's `reply` names. If neither has a plan, the image is the VMM's
 * descriptor `flat`.
 */
int memory_plan_adopt(struct vmm *vmm, const struct mapper_reply *reply, int flat,
                      struct error *err);
