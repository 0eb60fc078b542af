/* The audit: forks a sandbox, and compares its children with clones that were not resealed. */
#pragma once

#include "sandbox/host.h"

enum { AUDIT_MIN_CHILDREN = 2, AUDIT_DEFAULT_CHILDREN = 8 };

/*
 * Returns {ok, children, accel, rows: [{source, promised, distinct, control_distinct, note}]}.
 * Only `from`, `kernel`, `vmm` and `accel` of the request count. Leaves no sandbox behind.
 */
json_t *audit_run(struct host *host, const struct profile_request *request, int count,
                  const struct progress *progress, struct error *err);
