/*
 * The workload's cgroup, and the cgroup of each command below it. The workload has a cgroup
 * namespace whose root is its own cgroup. So whatever cgroups it makes are frozen with it.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define CGROUP_WORKLOAD "workload"

/*
 * This bit in a cgroup's number puts it outside the workload, where a command can run while the
 * workload is frozen.
 */
#define CGROUP_BESIDE_WORKLOAD (UINT64_C(1) << 63)

/* At boot, creates the workload's cgroup and mounts it. Returns its limit on memory, in KiB. */
long cgroup_prepare(struct error *err);

/* The top of the whole hierarchy, which has no path. The descriptor is borrowed. */
int cgroup_root(void);

/* These set errno on failure. `name` is a cgroup directly in the workload's, and may be new. */
int cgroup_enter_namespace(void);
int cgroup_move_into_workload(pid_t pid, const char *name);

bool cgroup_workload_is_empty(void);

/* Opens or creates a command's cgroup. The caller closes the result, for CLONE_INTO_CGROUP. */
int cgroup_create(uint64_t number, struct error *err);

/* Both reach every process in a command's cgroup, without waiting. A failure sets errno. */
int cgroup_kill(uint64_t number);
int cgroup_signal(uint64_t number, int signal);
bool cgroup_saw_oom_kill(uint64_t number);

/* Reaches the processes of one of systemd's system services. */
int cgroup_signal_service(const char *name, int signal);

/* Removes a command's cgroup, and those in it. Returns false while processes are left there. */
bool cgroup_remove(uint64_t number);
