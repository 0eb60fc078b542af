/* The thread that keeps the sandboxes' totals: it ticks their meters, and stores what changed. */
#pragma once

#include "sandbox/supervisor.h"

struct sampler *sampler_start(struct supervisor *supervisor);

/* Stores all totals a last time, and frees `sampler`. */
void sampler_stop(struct sampler *sampler);
