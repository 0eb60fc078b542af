/* V8's Math.random, which has a state and 64 values in store in each native context. */
#pragma once

#include "guest/agent/generators/v8.h"

void v8_math_examine(struct v8 *v8, uint64_t isolate);
