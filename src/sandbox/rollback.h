/* Rollback: a sandbox gets the memory and the disk of a snapshot, and keeps all else. */
#pragma once

#include "sandbox/supervisor.h"

/*
 * Blocks until the sandbox runs from the snapshot, whether it was running, paused or failed. After
 * a failure it is as it was. `hangup_fd` ends the waits for room and for the services of a boot.
 */
int rollback_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, const char *snapshot,
                     int hangup_fd, struct error *err);
