/* Samples of the guest's CPU, memory and disk use. They are kept here to outlast a daemon. */
#pragma once

#include "proto/frame.h"
#include "proto/protocol.h"

enum { USAGE_INTERVAL_MS = 5000, USAGE_SAMPLES = 720 };

struct usage {
    uint64_t samples[USAGE_SAMPLES][USAGE_FIELDS];
    size_t count; /* how many samples were ever taken; `samples` is a ring */
    int64_t last_ms;
    uint64_t busy_ticks;
    uint64_t all_ticks;
};

/* Takes a sample if one is due. Returns the milliseconds until the next. */
int usage_sample_if_due(struct usage *usage);

/* Writes the reply to OP_USAGE. It first takes a sample if the last is old or before `since_ms`. */
void usage_put(struct usage *usage, uint64_t since_ms, struct writer *reply);
