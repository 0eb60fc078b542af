/* The QEMU backend. */
#pragma once

#include "vmm/vmm.h"

extern const struct vmm_ops qemu_ops;
