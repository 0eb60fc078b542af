/* The kernel's figures for memory and disk. Any thread may call, and nothing blocks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The size of a resource under one limit, and how much of it is left. */
struct resource_stat {
    const char *where; /* a static phrase that completes "2G of memory is available ..." */
    uint64_t total_bytes;
    uint64_t available_bytes;
};

/* Combines two limits: the smaller total, and the smaller available amount with its `where`. */
struct resource_stat host_stats_tighter(struct resource_stat a, struct resource_stat b);

/* Returns the folders of this process's cgroups and their ancestors, in cgroup v1 and v2. */
GPtrArray *host_stats_find_cgroups(void);

/*
 * Measures memory under the tightest limit among the host and `cgroups`. Page cache that can be
 * dropped counts as available, and swap does not.
 */
struct resource_stat host_stats_memory(const GPtrArray *cgroups);

struct resource_stat host_stats_disk(int dir);

/* The memory, in RAM or in swap, that process `pid` shares with no other. 0 once it has ended. */
uint64_t host_stats_private_bytes(pid_t pid);

/* The oldest child of the main thread of process `pid`, or 0. */
pid_t host_stats_first_child(pid_t pid);

/* The CPU time of all threads of process `pid`. 0 once it has been reaped. */
int64_t host_stats_cpu_ns(pid_t pid);

/* The private memory of the calling process, plus each memfd that it has open. */
uint64_t host_stats_own_bytes(void);

/* Whether the host's runnable threads, the caller among them, are no more than its CPUs just now.
 */
bool host_stats_has_idle_cpu(void);
