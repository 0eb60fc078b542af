/* Which devices a VM has, beyond those that vmm.h names. */
#pragma once

#include "vmm/vmm.h"

/* The balloon is never inflated. The guest only reports its free pages through it. */
static inline bool vmm_has_balloon(const struct vmm_launch *launch)
{
    return vmm_has_modules(launch);
}
