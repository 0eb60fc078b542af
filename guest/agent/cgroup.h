/* The workload's cgroup, with one below it for each command, and the freeze. */
#pragma once

#include "proto/frame.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/* In a command's number: the freeze does not hold it. */
#define CGROUP_BESIDE_WORKLOAD (UINT64_C(1) << 63)

int cgroup_prepare(struct error *err);

/* Returns a descriptor for CLONE_INTO_CGROUP. */
int cgroup_create(uint64_t number, struct error *err);
int cgroup_kill(uint64_t number);
int cgroup_signal(uint64_t number, int signal);
bool cgroup_saw_oom_kill(uint64_t number);

/* False while processes are left in it. */
bool cgroup_remove(uint64_t number);

/*
 * Blocks until every process but the agent is frozen, and fills `pids` with a pid_t for each.
 * A failure leaves all of them running.
 */
int cgroup_freeze(struct writer *pids, struct error *err);
int cgroup_thaw(struct error *err);
