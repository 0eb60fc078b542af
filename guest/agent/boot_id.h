/*
 * The kernel's boot_id cannot be changed once it has been read. So a file of ours is mounted over
 * it, behind every mount of proc.
 */
#pragma once

#include "base/error.h"

/* What lets a reseal skip the search while nothing has been mounted. */
struct boot_id {
    int own_mounts;     /* the agent's mountinfo, which polls as ready after a change */
    int last_namespace; /* the newest mount namespace at boot; -1 if the kernel lists none */
};

/* At boot, after the agent's last mount. */
int boot_id_prepare(struct boot_id *boot_id, struct error *err);

/* The workload must be frozen. */
int boot_id_set(const struct boot_id *boot_id, const char *id, struct error *err);
