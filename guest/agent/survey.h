/* The scan of all frozen processes: what the host is told of them, and what a reseal renews. */
#pragma once

#include "guest/agent/generators/process.h"

/* Start it zeroed. It lasts from one freeze to the next, and children inherit it. */
struct survey {
    struct process *processes;
    size_t count;
    struct module_files files;
    struct writer settled; /* pid_t: busy threads that the last scan found at a good place */
    struct writer held;    /* pid_t: those of them that are stopped */
};

/*
 * Scans the processes, whose `pids` are in rising order. Returns whether every generator was at
 * rest. If `again`, the workload has run only since survey_hold, and others are scanned only once
 * those that were not at rest are.
 */
bool survey_take(struct survey *survey, const pid_t *pids, size_t count, bool again);

/*
 * After a scan that found a generator in mid-change: keeps other busy threads from running on.
 * Returns whether it stopped any more of them.
 */
bool survey_hold(struct survey *survey);
void survey_release(struct survey *survey);

void survey_add_finding(struct survey *survey, size_t index, const struct finding *finding);

/* Writes the reply to OP_FREEZE. */
void survey_put(const struct survey *survey, struct writer *reply);

/* Makes the writes that the last scan queued. The workload has not run since. */
int survey_renew(const struct survey *survey, struct error *err);
