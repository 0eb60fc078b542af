/* Limits on a jailed process, where the daemon has been given a cgroup (version 2) of its own. */
#pragma once

#include "jail/jail.h"

/*
 * A cgroup counts as given if the daemon may write to it and is alone in it, or runs in its child
 * named "ramet". The daemon then moves to that child. Returns the JAIL_*_LIMIT that it can set.
 */
uint32_t cgroup_claim(void);

/* Makes the cgroup that belongs to the folder `dir`. `*out` stays -1 if there are no limits. */
int cgroup_create(int dir, const struct jail_spec *jail, int *out, struct error *err);
void cgroup_remove(int dir);
