/* The kernel's figures for memory and disk. Any thread may call, and nothing blocks. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <sys/types.h>

/* One bound on a resource. */
struct resource_stat {
    const char *where; /* static; ends "2G of memory is available ..." */
    uint64_t total_bytes;
    uint64_t available_bytes;
};

/* The smaller total, and the smaller amount available with its `where`. */
struct resource_stat host_stats_tighter(struct resource_stat a, struct resource_stat b);

/* The folders of the cgroups that this process is in or below, in either version. */
GPtrArray *host_stats_find_cgroups(void);

/* The host and these cgroups. Page cache that can be dropped is available; swap is not. */
struct resource_stat host_stats_memory(const GPtrArray *cgroups);

struct resource_stat host_stats_disk(int dir);

/* The memory, in RAM or in swap, that is this process's alone. 0 once it has ended. */
uint64_t host_stats_private_bytes(pid_t pid);

/* The same for this process, with each memory file that it has open. */
uint64_t host_stats_own_bytes(void);
