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
    bool asleep; /* the workload was empty at the last sample, and nothing has happened since */
};

/*
 * Takes a sample if one is due. Returns the milliseconds until the next, or -1 if the workload has
 * no process. The use then cannot change, so the guest need not wake to measure it.
 */
int usage_sample_if_due(struct usage *usage);

/* Adds the samples that fell due since a result of -1. Call it after each wait, before all else. */
void usage_wake(struct usage *usage);

const uint64_t *usage_last_sample(const struct usage *usage);

/* Writes the reply to OP_USAGE. It first takes a sample if the last is old or before `since_ms`. */
void usage_put(struct usage *usage, uint64_t since_ms, struct writer *reply);
