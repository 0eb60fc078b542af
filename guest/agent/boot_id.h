/*
 * The kernel's boot_id cannot be changed once it has been read. So the agent mounts a file of its
 * own over boot_id, in every mount of proc in every mount namespace.
 */
#pragma once

#include "guest/agent/identity.h"

/* A user namespace may mount proc only while some mount of proc has nothing covered. */
#define UNCOVERED_PROC IDENTITY_PRIVATE "/proc"

/* These let a reseal skip the search for mounts of proc if nothing new was mounted. */
struct boot_id {
    int own_mounts;     /* the agent's mountinfo, which polls as ready after a change */
    int last_namespace; /* the newest mount namespace at boot; -1 if the kernel lists none */
};

/* Covers boot_id in /proc. Call it at boot, after the agent's last other mount. */
int boot_id_prepare(struct boot_id *boot_id, struct error *err);

/* Sets the id, and covers each new mount of proc. The workload must be frozen. Blocks. */
int boot_id_set(const struct boot_id *boot_id, const char *id, struct error *err);
