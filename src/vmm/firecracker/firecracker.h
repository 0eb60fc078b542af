/* The Firecracker backend. */
#pragma once

#include "vmm/vmm.h"

extern const struct vmm_ops firecracker_ops;
