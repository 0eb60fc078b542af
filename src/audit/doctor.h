/* The checks of `ramet doctor`. A check that fails says how to fix the host. */
#pragma once

#include "artifacts/artifacts.h"

#define EMULATION_NOTICE \
    "guests are emulated (QEMU TCG): that is slow, and not a security boundary for untrusted code"

/*
 * Returns {ok, checks: [{name, status, detail}]}, with status ok, warn or fail. `vmm` and `accel`
 * are as for machine_choose.
 */
json_t *doctor_run(struct artifacts *artifacts, const char *vmm, const char *accel);
