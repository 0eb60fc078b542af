/* Limits a jailed process's resources, if the daemon has been delegated a cgroup of version 2. */
#pragma once

#include "base/error.h"
#include "jail/jail_spec.h"

/*
 * Takes over the daemon's cgroup, and returns the JAIL_*_LIMIT flags that can be enforced. A cgroup
 * counts as delegated if the daemon may write to it, and either is alone in it or already runs in
 * its child "ramet". The daemon ends up in that child.
 */
uint32_t cgroup_claim(void);

/*
 * Makes the cgroup for the VM whose folder is `dir`, and sets `*out` to a descriptor that the
 * caller closes. Leaves `*out` unchanged if there are no limits to set.
 */
int cgroup_create(int dir, const struct jail_spec *jail, int *out, struct error *err);
void cgroup_remove(int dir);
