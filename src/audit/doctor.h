/* Checks of this host, each with its fix. */
#pragma once

#include "artifacts/artifacts.h"

#define EMULATION_NOTICE \
    "guests are emulated (QEMU TCG): that is slow, and not a security boundary for untrusted code"

/* {ok, checks: [{name, status, detail}]}, with status ok, warn or fail. Arguments as
 * machine_choose. */
json_t *doctor_run(struct artifacts *artifacts, const char *vmm, const char *accel);
