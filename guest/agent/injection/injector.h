/*
 * The injector copies a hook into each new process that needs one, whatever its environment, user
 * or namespaces. It is a process of its own, outside the workload: as a tracer it must wait for
 * its tracees, and the agent waits for any child.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Start it zeroed. */
struct injector {
    pid_t pid;   /* or 0 */
    bool failed; /* it could not start, as on a kernel without CONFIG_PROC_EVENTS */
};

/* In the agent: starts or ends the injector, or replaces one that was killed. Blocks briefly. */
void injector_set_running(struct injector *injector, bool wanted);

/* The injector itself, which is one of the agent's helpers. */
int injector_run(struct error *err);
