/* The system calls that a jailed process may make. Each VMM adds a narrower filter of its own. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

/*
 * Returns a new reference to the compiled filter. Unless `may_fork` is set, the filter allows new
 * threads but no new processes. Any thread may call.
 */
GBytes *seccomp_filter(bool may_fork, struct error *err);

/* Installs the filter. Call in the child. Sets errno. */
int seccomp_enter(GBytes *filter);
