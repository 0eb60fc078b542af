/* Says how to map a memory image. Running VMMs store this struct, so its layout must not change. */
#pragma once

#include <stdint.h>

enum { MEMORY_MAX_SEGMENTS = 8, MEMORY_MAX_RUNS = 8192, MEMORY_ZEROS = -1 };

/* A range that lies at the same offset in the guest's memory and in one segment. */
struct memory_run {
    uint64_t offset;
    uint64_t size;
    int64_t segment; /* The segment's index, or MEMORY_ZEROS. */
};
