/* The workload's cgroup, the cgroup of each command below it, and freezing the workload. */
#pragma once

#include "proto/frame.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/*
 * This bit in a cgroup's number puts it outside the workload, where a command can run while the
 * workload is frozen.
 */
#define CGROUP_BESIDE_WORKLOAD (UINT64_C(1) << 63)

/* At boot, creates the workload's cgroup and limits its memory. */
int cgroup_prepare(struct error *err);

/* Creates a command's cgroup. The caller closes the result, which is for CLONE_INTO_CGROUP. */
int cgroup_create(uint64_t number, struct error *err);

/* Both reach every process in a command's cgroup, without waiting. A failure sets errno. */
int cgroup_kill(uint64_t number);
int cgroup_signal(uint64_t number, int signal);
bool cgroup_saw_oom_kill(uint64_t number);

/* Removes a command's cgroup. Returns false while processes are left in it. */
bool cgroup_remove(uint64_t number);

/*
 * Blocks until every process but the agent and its injector is frozen, and fills `pids` with a
 * pid_t for each. A failure leaves all processes running.
 */
int cgroup_freeze(struct writer *pids, struct error *err);
int cgroup_thaw(struct error *err);
