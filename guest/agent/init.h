/*
 * The image's systemd. It is process 1 of a PID namespace, and has a mount namespace with that
 * namespace's /proc. Commands join both, so the workload cannot see or signal the agent.
 */
#pragma once

#include "guest/agent/generators/process_scan.h"

/* Runs OP_INIT. A new systemd is in the workload's cgroup, and so runs only after the thaw. */
int init_op(struct reader *args, struct writer *reply, struct error *err);

/* A pidfd for systemd, which is borrowed, or -1 if it has not been started. */
int init_pidfd(void);

/* Converts a pid of the agent's to the one that the workload sees. */
pid_t init_inner_pid(pid_t pid);

/* Call for each child that has ended. If it is systemd, the guest reboots or powers off. */
void init_note_exit(pid_t pid, int status);

/* Makes the journal follow a new machine id and boot id. The workload must be frozen. */
void init_renew_journal(const struct process_scan *scan, const char *machine_id);
