/* Files that are built into the binary. */
#pragma once

#include <stddef.h>

extern const char embedded_agent[];
extern const size_t embedded_agent_size;

/* build-base.sh, with a NUL after it. */
extern const char embedded_recipe[];
