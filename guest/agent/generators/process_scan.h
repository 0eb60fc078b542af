/*
 * The process scan. It runs the recognizers on every frozen process, which gives the findings that
 * the host is told and the writes that a reseal makes.
 */
#pragma once

#include "guest/agent/generators/process.h"

/* The results last from one freeze to the next, and the children of a fork inherit them. */
struct process_scan {
    struct process *processes;
    size_t count;
    struct module_files files;
    struct writer written_files; /* the inode and the path of each shared, writable mapping */
    struct writer stoppable; /* pid_t: busy threads that the last scan found outside any refill */
    struct writer stopped;   /* pid_t: the threads that are now stopped with ptrace */
};

void process_scan_init(struct process_scan *workload);

/*
 * Scans the frozen processes, whose `pids` are in rising order, and blocks until it is done.
 * Returns whether every generator was at rest. Set `again` for a retry after
 * process_scan_stop_threads. A retry first scans the processes that were not at rest, and scans the
 * others only if those now are.
 */
bool process_scan_run(struct process_scan *workload, const pid_t *pids, size_t count, bool again);

/*
 * Call after a scan that found a generator in the middle of a change. It stops the busy threads
 * that were outside any refill, so that a thaw lets only the others run. Returns whether it stopped
 * any thread that was not stopped before.
 */
bool process_scan_stop_threads(struct process_scan *workload);
void process_scan_resume_threads(struct process_scan *workload);

/* Adds a finding to the process at `index` in `processes`. */
void process_scan_add_finding(struct process_scan *workload, size_t index,
                              const struct finding *finding);

/* Writes the reply to OP_FREEZE. */
void process_scan_put_report(const struct process_scan *workload, struct writer *reply);

/* Makes the writes that the last scan queued. The workload must not have run since that scan. */
int process_scan_renew(const struct process_scan *workload, struct error *err);
