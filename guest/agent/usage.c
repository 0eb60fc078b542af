#include "guest/agent/usage.h"

#include "base/io.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/counters.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum { FRESH_MS = 1000, TICKS_IDLE = 3, TICKS_IOWAIT = 4, TICKS_COLUMNS = 8 };

static uint64_t cpu_share(struct usage *usage)
{
    char text[256] = "cpu";
    char *at = text + strlen(text);
    uint64_t busy = 0;
    uint64_t all = 0;

    if (io_read_text(AT_FDCWD, "/proc/stat", text, sizeof(text)) < at - text)
        return 0;
    for (int column = 0; column < TICKS_COLUMNS; column++) {
        uint64_t ticks = strtoull(at, &at, 10);

        all += ticks;
        busy += column == TICKS_IDLE || column == TICKS_IOWAIT ? 0 : ticks;
    }

    uint64_t share =
        all > usage->all_ticks ? (busy - usage->busy_ticks) * 10000 / (all - usage->all_ticks) : 0;
    usage->busy_ticks = busy;
    usage->all_ticks = all;
    return share;
}

const uint64_t *usage_last_sample(const struct usage *usage)
{
    return usage->samples[(usage->count + USAGE_SAMPLES - 1) % USAGE_SAMPLES];
}

static void take_sample(struct usage *usage)
{
    uint64_t *sample = usage->samples[usage->count++ % USAGE_SAMPLES];
    struct statvfs disk = { 0 };
    char meminfo[512] = "";

    io_read_text(AT_FDCWD, "/proc/meminfo", meminfo, sizeof(meminfo));
    statvfs("/", &disk);
    usage->last_ms = clock_monotonic_ms();
    sample[USAGE_WALL_MS] = (uint64_t)clock_wall_ms();
    sample[USAGE_CPU_PER_10000] = cpu_share(usage);
    sample[USAGE_MEMORY_TOTAL] = (uint64_t)counters_meminfo(meminfo, "MemTotal:");
    sample[USAGE_MEMORY_USED] =
        sample[USAGE_MEMORY_TOTAL] - (uint64_t)counters_meminfo(meminfo, "MemAvailable:");
    sample[USAGE_MEMORY_CACHE] = (uint64_t)counters_meminfo(meminfo, "\nCached:");
    sample[USAGE_DISK_TOTAL] = disk.f_blocks * disk.f_frsize;
    sample[USAGE_DISK_USED] = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
}

int usage_sample_if_due(struct usage *usage)
{
    int64_t left_ms = usage->last_ms + USAGE_INTERVAL_MS - clock_monotonic_ms();

    if (left_ms > 0)
        return (int)left_ms;
    take_sample(usage);
    usage->asleep = cgroup_workload_is_empty();
    return usage->asleep ? -1 : USAGE_INTERVAL_MS;
}

void usage_wake(struct usage *usage)
{
    int64_t due = usage->asleep ? (clock_monotonic_ms() - usage->last_ms) / USAGE_INTERVAL_MS : 0;
    uint64_t sample[USAGE_FIELDS];

    usage->asleep = false;
    if (due == 0)
        return;
    memcpy(sample, usage_last_sample(usage), sizeof(sample));
    sample[USAGE_CPU_PER_10000] = cpu_share(usage);
    usage->last_ms += due * USAGE_INTERVAL_MS;
    for (; due > 0; due--) {
        sample[USAGE_WALL_MS] += USAGE_INTERVAL_MS;
        if (due <= USAGE_SAMPLES)
            memcpy(usage->samples[usage->count++ % USAGE_SAMPLES], sample, sizeof(sample));
    }
}

void usage_put(struct usage *usage, uint64_t since_ms, struct writer *reply)
{
    if (usage_last_sample(usage)[USAGE_WALL_MS] < since_ms ||
        clock_monotonic_ms() - usage->last_ms >= FRESH_MS)
        take_sample(usage);
    for (size_t i = usage->count > USAGE_SAMPLES ? usage->count - USAGE_SAMPLES : 0;
         i < usage->count; i++)
        for (int field = 0; field < USAGE_FIELDS; field++)
            put_u64(reply, usage->samples[i % USAGE_SAMPLES][field]);
}
