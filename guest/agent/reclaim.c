#include "guest/agent/reclaim.h"

#include "base/io.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/counters.h"
#include "guest/agent/modules.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    WORTHWHILE_BYTES = 32 * 1024 * 1024,
    SMALLEST_ORDER = 5, /* a block has 2 to the power of this many pages */
    USUAL_ORDER = 9,
    MAX_BLOCKS = 16384,
    IDLE_MS = 60 * 1000,
    IDLE_CPU_PER_10000 = 500, /* of one vCPU */
};

/* The page cache that no process maps, and that is not a file in memory. */
static int64_t unmapped_cache(void)
{
    char meminfo[1024];

    io_read_text(AT_FDCWD, "/proc/meminfo", meminfo, sizeof(meminfo));
    return MAX(counters_meminfo(meminfo, "\nActive(file):") +
                   counters_meminfo(meminfo, "\nInactive(file):") -
                   counters_meminfo(meminfo, "\nMapped:"),
               0);
}

void reclaim_note_capture(struct reclaim *reclaim)
{
    reclaim->shared_cache = unmapped_cache();
}

/*
 * The kernel cannot be told which pages to drop. To drop those that forks share would free nothing,
 * and each fork would read its own copy later. So the cache goes only if most of it is private.
 */
static bool drop_cache_if_cold(struct reclaim *reclaim, const uint64_t *sample)
{
    int64_t cache = unmapped_cache();

    reclaim->shared_cache = MIN(reclaim->shared_cache, cache);

    bool worthwhile = cache - reclaim->shared_cache >= MAX(WORTHWHILE_BYTES, reclaim->shared_cache);
    if (!worthwhile ||
        sample[USAGE_CPU_PER_10000] * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) > IDLE_CPU_PER_10000)
        reclaim->idle_since_ms = clock_monotonic_ms();
    if (clock_monotonic_ms() - reclaim->idle_since_ms < IDLE_MS)
        return worthwhile;

    /* Only large free blocks are reported, and compaction makes those. */
    io_write_text(AT_FDCWD, "/proc/sys/vm/drop_caches", "3");
    io_write_text(AT_FDCWD, "/proc/sys/vm/compact_memory", "1");
    reclaim->shared_cache = unmapped_cache();
    return false;
}

/* Each reported block can be a mapping in the VMM, so a large guest reports only large ones. */
static void choose_block_size(void)
{
    int order = SMALLEST_ORDER;
    char text[16];

    while (order < USUAL_ORDER && sysconf(_SC_PHYS_PAGES) >> order > MAX_BLOCKS)
        order++;
    snprintf(text, sizeof(text), "%d", order);
    io_write_text(AT_FDCWD, "/sys/module/page_reporting/parameters/page_reporting_order", text);
}

/*
 * The driver first reports all memory that was never used, which changes pages that the guest has
 * shared until then. So it is loaded only once the workload has freed some.
 */
static void start_reporting(struct reclaim *reclaim)
{
    if (reclaim->reporting ||
        counters_number(cgroup_root(), CGROUP_WORKLOAD "/memory.peak") -
                counters_number(cgroup_root(), CGROUP_WORKLOAD "/memory.current") <
            WORTHWHILE_BYTES)
        return;
    reclaim->reporting = true;
    choose_block_size();
    modules_load_by_name("virtio_balloon");
}

bool reclaim_tick(struct reclaim *reclaim, const uint64_t *sample)
{
    bool waits = drop_cache_if_cold(reclaim, sample);

    start_reporting(reclaim);
    return waits;
}
