/*
 * A thread that keeps admitted guests from exhausting the host as they grow. Below a reserve it
 * drops what only saves time, and below half of one it stops the sandbox that has grown the most.
 * It never waits for a sandbox's `busy`, which a guest can keep held.
 */
#pragma once

#include "sandbox/supervisor.h"

struct evictor *evictor_start(struct supervisor *supervisor);
void evictor_stop(struct evictor *evictor);
