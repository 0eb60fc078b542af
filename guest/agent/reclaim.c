#include "guest/agent/reclaim.h"

#include "base/io.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/counters.h"
#include "guest/agent/modules.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    WORTHWHILE_BYTES = 32 * 1024 * 1024,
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

    /* Only free blocks of 2 MiB are reported, and compaction makes those. */
    io_write_text(AT_FDCWD, "/proc/sys/vm/drop_caches", "3");
    io_write_text(AT_FDCWD, "/proc/sys/vm/compact_memory", "1");
    reclaim->shared_cache = unmapped_cache();
    return false;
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
    modules_load_by_name("virtio_balloon");
}

bool reclaim_tick(struct reclaim *reclaim, const uint64_t *sample)
{
    bool waits = drop_cache_if_cold(reclaim, sample);

    start_reporting(reclaim);
    return waits;
}
