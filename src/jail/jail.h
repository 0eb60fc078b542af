/*
 * The jail runs a program with nothing but its own files and the descriptors that it is given, and
 * needs no privilege. The jail's settings are global to the calling process, as its cgroup is.
 */
#pragma once

#include "base/json.h"
#include "base/process.h"
#include "jail/jail_spec.h"

/*
 * Turns on those of the `wanted` mechanisms that the host supports. Call this once, before any
 * thread starts a process.
 */
void jail_configure(uint32_t wanted);
bool jail_is_on(void);

/*
 * Like process_spawn, but in the jail, and reports the mechanisms that were applied. A file that is
 * passed read-only loses its write permission, so that the process cannot reopen it for writing.
 * The cgroup is named after the folder `process->cwd`.
 */
int jail_spawn(const struct jail_spec *jail, const struct process_spec *process,
               struct process *out, uint32_t *mechanisms, struct error *err);

/* Removes the cgroup of the folder `dir`. Call this after the jailed process has ended. */
void jail_release(int dir);

/* Runs /bin/true in the jail and waits for it. On failure, the error says how to fix the host. */
int jail_try(uint32_t *mechanisms, struct error *err);

/* Returns a new array with the names that users see for these mechanisms. */
json_t *jail_mechanism_names(uint32_t mechanisms);
