/* Reads the kernel's counters. One that cannot be read is 0. */
#pragma once

#include <stdint.h>

/* Reads a file that has one number. */
int64_t counters_number(int dir, const char *path);

/* Finds a line such as "\nCached:" in the text of /proc/meminfo, and returns its bytes. */
int64_t counters_meminfo(const char *meminfo, const char *label);

struct disk_counters {
    int64_t written_bytes;
    int64_t in_flight;
    int64_t discards;
};

struct disk_counters counters_disk(const char *name);
