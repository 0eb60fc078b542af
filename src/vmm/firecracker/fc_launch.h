/* Starts Firecracker's process in its jail, with every descriptor that it will need. */
#pragma once

#include "vmm/firecracker/fc_vm.h"

int fc_launch(struct firecracker *fc, const struct vmm_launch *launch, struct error *err);

/* A guest must not run on without its disk, so the end of the disk server ends the VMM. */
int fc_launch_read_console(struct vmm *vmm, struct error *err);
