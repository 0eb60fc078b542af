/* The audit: forks a sandbox, and compares its children with clones that were not resealed. */
#pragma once

#include "audit/probes.h"
#include "sandbox/supervisor.h"

enum { AUDIT_MIN_CHILDREN = 2, AUDIT_DEFAULT_CHILDREN = 8 };

/* Has other nodes start and probe some of the children. */
struct audit_remote {
    /* Returns how many of `count` children other nodes will take. At least one stays here. */
    int (*plan)(struct audit_remote *remote, struct sandbox *parent, int count);

    /* Probes the children on the other nodes, and returns their values as audit_children does. */
    json_t *(*probe)(struct audit_remote *remote, struct capture *capture,
                     const struct residents *residents, struct error *err);
};

/*
 * Runs the audit and blocks until it ends. Returns
 * {ok, children, accel, rows: [{source, promised, distinct, control_distinct, note}]}.
 * Only `from`, `kernel`, `vmm` and `accel` of the request count. Leaves no sandbox behind. `remote`
 * may be NULL.
 */
json_t *audit_run(struct supervisor *supervisor, const struct spec_request *request, int count,
                  struct audit_remote *remote, const struct progress *progress, struct error *err);

/* Starts children from a capture, probes and removes them. Returns the values of each. */
json_t *audit_children(struct supervisor *supervisor, const struct sandbox_record *parent,
                       struct capture *capture, int count, const struct residents *residents,
                       int hangup_fd, struct error *err);

/*
 * What a fork of a running sandbox would do now: {ok, sandbox, refusal, strict_refusal, processes}.
 * Nothing is captured or renewed, and no hook runs.
 */
json_t *audit_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);
