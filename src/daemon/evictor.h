/*
 * The evictor is a thread that keeps growing guests from exhausting the host. When free memory or
 * disk is below its floor (see reservations_floor), the evictor drops caches. Below half of the
 * floor, it kills the sandbox that has grown the most. It never waits for a sandbox's `busy`, which
 * a guest can keep locked.
 */
#pragma once

#include "sandbox/supervisor.h"

struct evictor *evictor_start(struct supervisor *supervisor);
void evictor_stop(struct evictor *evictor);
