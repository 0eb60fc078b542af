/* V8's Math.random, which has a state and a cache of 64 values in each native context. */
#pragma once

#include "guest/agent/generators/v8.h"

/* Reports and renews Math.random in each context of the isolate, unless --random-seed was given. */
void v8_math_examine(struct v8 *v8, uint64_t isolate);
