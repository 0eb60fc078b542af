/*
 * Shared libraries that are loaded at the first call into them. Loading all of ramet's libraries
 * takes far longer than the whole of a command such as `exec`.
 *
 * Callers need do nothing. In `ramet`, each function of such a library is a stub from deferred.S.
 * If a stub's library is missing, the process says so and exits. Other programs, such as the tests,
 * are linked in the usual way and have no stubs.
 */
#pragma once

#include "base/error.h"

#include <stddef.h>

/*
 * Loads all libraries now. The daemon must call this first. It may not exit halfway through its
 * work, load a library between a fork and an exec, or mix libraries from before and after an
 * update.
 */
int deferred_load_all(struct error *err);

/* For deferred.S alone. Returns the address of a stub's function, or exits. Any thread may call. */
void *deferred_resolve(size_t index);
