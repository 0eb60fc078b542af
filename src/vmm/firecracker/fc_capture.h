/* Stops a Firecracker to save its state, and lets it run again. */
#pragma once

#include "vmm/firecracker/fc_vm.h"

/* These are `capture`, `halt` and `proceed` of struct vmm_ops. */
int fc_capture(struct vmm *vmm, struct vmm_state *state, struct error *err);
GBytes *fc_capture_halt(struct vmm *vmm, struct error *err);
int fc_capture_proceed(struct vmm *vmm, struct error *err);

/* Makes a VM run that a capture may have left stopped. */
int fc_capture_ensure_running(struct firecracker *fc, struct error *err);
