/* The system calls that a VMM may make. Each VMM narrows this with a filter of its own. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

/* A compiled filter. Without `may_fork`, it allows threads only. */
GBytes *seccomp_filter(bool may_fork, struct error *err);

/* In the child. Sets errno. */
int seccomp_enter(GBytes *filter);
