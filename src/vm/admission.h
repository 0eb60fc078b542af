/* Kernel admission. Only a kernel that passes these checks gets into the catalog. */
#pragma once

#include "base/wait.h"
#include "image/kernel.h"

/*
 * Judges the kernel in the folder `kernel` by its configuration, if it has one, and then always by
 * its behaviour in a VM. Blocks for a boot and a restore. ERROR_KERNEL_REFUSED is the kernel's
 * fault; any other error is not.
 */
int admission_check(int kernel, const struct kernel_facts *facts, int scratch,
                    const struct progress *progress, struct error *err);

/* Turns the reason in `err` into a refusal that says what is at stake. Returns -1. */
int admission_refuse(struct error *err);
