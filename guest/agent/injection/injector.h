/*
 * The injector copies a hook into each new process that needs one, whatever its environment, user
 * or namespaces. It is a process of its own, outside the workload, because a tracer must wait for
 * its tracees and the agent's waitpid(-1) would take their stops.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Start it zeroed. */
struct injector {
    pid_t pid;   /* 0 while no injector runs */
    bool failed; /* the injector could not start, as without CONFIG_PROC_EVENTS */
};

/*
 * Called in the agent. Starts or ends the injector, or replaces an injector that was killed. A
 * start blocks until the injector listens.
 */
void injector_set_running(struct injector *injector, bool wanted);

/* The helper "inject", which is the injector's main function. It runs until SIGTERM. */
int injector_run(struct error *err);
