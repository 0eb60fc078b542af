/* The system calls that a jailed process may make. Each VMM adds a narrower filter of its own. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>

/* What a filter allows besides the calls that a VMM needs. */
enum {
    SECCOMP_FORKS = 1 << 0,   /* new processes, and not only new threads */
    SECCOMP_RENAMES = 1 << 1, /* replacing a file, as a tool does with its output */
    SECCOMP_VARIANTS = 1 << 2,
};

/* Returns a new reference to the compiled filter. Any thread may call. */
GBytes *seccomp_filter(unsigned extras, struct error *err);

/* Installs the filter. Call in the child. Sets errno. */
int seccomp_enter(GBytes *filter);
