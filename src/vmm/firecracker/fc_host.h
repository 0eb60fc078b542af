/*
 * Tries out what Firecracker needs from the host to share memory and disks between VMs. A trial
 * that has passed is not repeated, and one that the host has refused only after a minute. Any
 * thread may call.
 */
#pragma once

#include "base/error.h"

/* Whether a disk server can present Firecracker's disk through FUSE. */
int fc_host_check_fuse(struct error *err);

/* Whether the daemon can trace a jailed process. See fc_memory.h. */
int fc_host_check_ptrace(struct error *err);
