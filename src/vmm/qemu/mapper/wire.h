/*
 * Between the daemon and the mapper in a QEMU. A later daemon talks to the mapper of an earlier
 * one, so nothing here may change.
 *
 * A connection carries one byte and one struct mapper_reply. If the byte comes with descriptors,
 * the mapper first replaces the guest's memory as they say. It serves one connection at a time.
 */
#pragma once

#include "memory/memory_run.h"

#define MAPPER_NAME "ramet-mapper"

enum { MAPPER_FD_LISTENER = 11 };

enum {
    MAPPER_SENT_KEEPALIVE, /* held open until the memory is in place */
    MAPPER_SENT_PLAN,
    MAPPER_SENT_LAYERS,
    MAPPER_SENT_MAX = MAPPER_SENT_LAYERS + MEMORY_MAX_LAYERS,
};

struct mapper_plan {
    uint64_t address;
    uint64_t size;
    uint64_t run_count;
    struct memory_run runs[];
};

/* The mapper keeps the files of the last plan that it carried out. These are their numbers. */
struct mapper_reply {
    int32_t replaced; /* by this request. If not, the memory is untouched. */
    int32_t plan;
    int32_t layer_count; /* 0 before the first plan */
    int32_t layers[MEMORY_MAX_LAYERS];
};
