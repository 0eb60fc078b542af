/* The guest's use of CPU, memory and disk. Kept here, so that it outlasts a daemon. */
#pragma once

#include "proto/frame.h"
#include "proto/protocol.h"

enum { USAGE_INTERVAL_MS = 5000, USAGE_SAMPLES = 720 };

struct usage {
    uint64_t samples[USAGE_SAMPLES][USAGE_FIELDS];
    size_t count; /* of all that were ever taken */
    int64_t last_ms;
    uint64_t busy_ticks;
    uint64_t all_ticks;
};

/* Takes a sample if one is due. Returns the milliseconds until the next. */
int usage_sample_if_due(struct usage *usage);

/* The reply to OP_USAGE, which ends with the present. */
void usage_put(struct usage *usage, uint64_t since_ms, struct writer *reply);
