/* A running guest's own account of its CPU, memory and disk, in E2B's form. */
#pragma once

#include "sandbox/sandbox.h"

/* Oldest first, and never from before the sandbox began. The range is in Unix seconds. */
json_t *usage_samples(struct sandbox *sandbox, int64_t start_s, int64_t end_s, struct wait wait,
                      struct error *err);
