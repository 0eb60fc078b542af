/* The scan of all frozen processes: what the host is told of them, and what a reseal renews. */
#pragma once

#include "guest/agent/generators/process.h"

/* Start it zeroed. It lasts from one freeze to the next, and children inherit it. */
struct process_scan {
    struct process *processes;
    size_t count;
    struct module_files files;
    struct writer stoppable; /* pid_t: busy threads that the last scan found at a good place */
    struct writer stopped;   /* pid_t: those of them that are stopped */
};

void process_scan_init(struct process_scan *workload);

/*
 * Scans the processes, whose `pids` are in rising order. Returns whether every generator was at
 * rest. If `again`, the workload has run only since process_scan_stop_threads, and others are
 * scanned only once those that were not at rest are.
 */
bool process_scan_run(struct process_scan *workload, const pid_t *pids, size_t count, bool again);

/*
 * After a scan that found a generator in mid-change: keeps other busy threads from running on.
 * Returns whether it stopped any more of them.
 */
bool process_scan_stop_threads(struct process_scan *workload);
void process_scan_resume_threads(struct process_scan *workload);

void process_scan_add_finding(struct process_scan *workload, size_t index,
                              const struct finding *finding);

/* Writes the reply to OP_FREEZE. */
void process_scan_put_report(const struct process_scan *workload, struct writer *reply);

/* Makes the writes that the last scan queued. The workload has not run since. */
int process_scan_renew(const struct process_scan *workload, struct error *err);
