/* What this host's sandboxes cost it. Any thread may call, and no call waits for a guest. */
#pragma once

#include "sandbox/supervisor.h"

/*
 * Returns a new {cpu_seconds, peak_memory_bytes, sent_bytes, received_bytes}, which is final once
 * the VM has been destroyed. The caller may hold the sandbox's locks.
 */
json_t *stats_totals(struct sandbox *sandbox);

/*
 * Measures those of `ids`, an object whose keys are ids, that are on this host. Returns a new
 * object with {cpu_percent, guest_memory, host_memory, host_disk, totals} for each. What sandboxes
 * share is divided among all of them, or for a `tenant` among that tenant's, as if it were alone.
 */
json_t *stats_measure(struct supervisor *supervisor, const char *tenant, const json_t *ids);

/* The same members for a sandbox that no node has measured. */
json_t *stats_unmeasured(const struct sandbox_record *record);

/* Returns a new {cpus, sandboxes, max_sandboxes, memory, disk}. */
json_t *stats_host(struct supervisor *supervisor);
