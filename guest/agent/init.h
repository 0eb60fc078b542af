/*
 * The image's systemd. It is process 1 of a PID namespace, and has a mount namespace with that
 * namespace's /proc. Commands join both, so the workload cannot see or signal the agent.
 */
#pragma once

#include "base/error.h"
#include "guest/agent/folders.h"
#include "proto/frame.h"

#include <sys/types.h>

/* Runs OP_INIT. A new systemd is in the workload's cgroup, and so runs only after the thaw. */
int init_op(struct reader *args, struct writer *reply, struct error *err);

/* A pidfd for systemd, which is borrowed, or -1 if it has not been started. */
int init_pidfd(void);

/* Enters the workload's root, as folders_enter_root does, if that is not the agent's. */
int init_enter_root(void);

/* The same, until the end of the scope. */
#define IN_WORKLOADS_ROOT \
    __attribute__((cleanup(folders_leave_root), unused)) int outer_root = init_enter_root()

/*
 * Hides systemd and D-Bus from the calling process and its children, which then do without them
 * instead of waiting for frozen servers.
 */
int init_hide(struct error *err);

/* Converts a pid of the agent's to the one that the workload sees. */
pid_t init_inner_pid(pid_t pid);

/* Call for each child that has ended. If it is systemd, the guest reboots or powers off. */
void init_note_exit(pid_t pid, int status);

/* Makes the journal follow a new machine id and boot id. The workload must be frozen. */
void init_renew_journal(const char *machine_id);
