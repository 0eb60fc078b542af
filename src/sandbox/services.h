/* What a sandbox starts by itself: the image's systemd, and its entrypoint. Every call blocks. */
#pragma once

#include "sandbox/sandbox.h"

/*
 * Waits for the systemd that a boot's reseal has started, if the spec asks for one. Appends to
 * `notes`, which may be NULL, if a unit has failed.
 */
int services_await_init(struct sandbox *sandbox, int hangup_fd, json_t *notes, struct error *err);

/* Starts the spec's entrypoint, and returns its pid. Returns 0 if the spec has none. */
int64_t services_start_entrypoint(struct sandbox *sandbox, struct error *err);

/*
 * Waits for systemd if the sandbox has `booted`, starts the entrypoint, and waits until the image's
 * health check passes. Returns as services_start_entrypoint does, and fails if the entrypoint
 * fails.
 */
int64_t services_start(struct sandbox *sandbox, bool booted, int hangup_fd, json_t *notes,
                       struct error *err);
