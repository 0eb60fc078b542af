/* Starting and ending a supervisor. Sandboxes outlive it, and the next supervisor adopts them. */
#pragma once

#include "sandbox/supervisor.h"

/* A supervisor with no sandboxes and no threads yet. */
struct supervisor *supervisor_new(struct artifacts *artifacts, struct error *err);

/* Adopts the sandboxes that still run, clears away the rest, and starts to fill the pool. */
int supervisor_start(struct supervisor *supervisor, struct error *err);

/* Destroys the pool's VMs, and ends its thread. May be repeated. */
void supervisor_stop(struct supervisor *supervisor);

/* No other thread may still be using the supervisor. */
void supervisor_free(struct supervisor *supervisor);
