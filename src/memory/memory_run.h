/* How a memory image is to be mapped. Running VMMs hold these, so the layout never changes. */
#pragma once

#include <stdint.h>

enum { MEMORY_MAX_LAYERS = 8, MEMORY_MAX_RUNS = 8192, MEMORY_ZEROS = -1 };

/* Bytes that lie at the same offset in the guest's memory and in one layer. */
struct memory_run {
    uint64_t offset;
    uint64_t size;
    int64_t layer; /* or MEMORY_ZEROS */
};
