/* The context of every operation on this host's sandboxes. supervisor_new creates it. */
#pragma once

#include "artifacts/artifacts.h"
#include "sandbox/table.h"

/* Keeps the cluster's records of this node's sandboxes. src/cluster/ownership.c provides it. */
struct ownership_ops {
    /* ERROR_CONFLICT if the sandbox is another node's now. Other failures are retried later. */
    int (*put)(struct ownership_ops *ops, struct sandbox *sandbox,
               const struct sandbox_record *record, struct error *err);
    int (*remove)(struct ownership_ops *ops, struct sandbox *sandbox, struct error *err);
    /* Appends to an array of struct sandbox_info the cluster's sandboxes that it lacks. */
    int (*list)(struct ownership_ops *ops, GPtrArray *infos, struct error *err);
    /* Fails while the node is without its lease. */
    int (*check)(struct ownership_ops *ops, struct error *err);
};

struct supervisor {
    struct artifacts *artifacts; /* borrowed, as is `config` */
    const struct config *config;

    struct sandbox_table *sandboxes;
    struct pool *pool;
    struct spares *spares;
    struct credentials *credentials;
    struct ssh_key_stock *ssh_keys;
    struct quota_ledger *own_ledger; /* which a cluster replaces in `artifacts` */
    struct ownership_ops *ownership; /* NULL outside a cluster */
    int alarm; /* an eventfd that is written when a sandbox needs the reaper's attention */
};

/* Returns the sandboxes of all nodes, as an array of struct sandbox_info. This node's come first.
 */
GPtrArray *supervisor_list_all(struct supervisor *supervisor, struct error *err);
