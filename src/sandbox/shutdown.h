/* Pausing every sandbox, as the daemon or its host shuts down. Every call blocks. */
#pragma once

#include "sandbox/supervisor.h"

/*
 * Whether the VMMs have been sent SIGTERM too, as all processes are when the host shuts down or
 * their user's session ends.
 */
bool shutdown_ends_vmms(struct supervisor *supervisor);

/*
 * Pauses all running and evicted sandboxes but the ephemeral ones, and no guest can refuse. Each
 * one's hooks have `hooks_ms`. Returns how many were paused. If a pause fails, the others still go
 * on.
 */
int shutdown_pause_all(struct supervisor *supervisor, int64_t hooks_ms, struct error *err);
