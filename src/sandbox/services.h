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

/* Waits until the image's health check passes, if there is one. Fails if the entrypoint does. */
int services_await_health(struct sandbox *sandbox, int64_t pid, int hangup_fd, struct error *err);
