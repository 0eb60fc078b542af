/* Freezing and thawing the workload. */
#pragma once

#include "guest/agent/generators/process_scan.h"

/*
 * Blocks until every process but the agent and its injector is frozen, and fills `pids` with a
 * pid_t for each. A failure leaves all processes running. Threads that `scan` has stopped are let
 * go if they keep another from freezing.
 */
int freezer_freeze(struct process_scan *scan, struct writer *pids, struct error *err);
int freezer_thaw(struct error *err);
