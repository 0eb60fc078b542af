/*
 * A change of a sandbox's record, which is stored before it takes effect. Begin a change, edit its
 * copy of the record, store that copy, and apply it. The sandbox's `row_lock` is held until the end
 * of the change, so no two changes overlap.
 */
#pragma once

#include "sandbox/supervisor.h"

struct change {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    enum sandbox_state from;
    struct sandbox_record record;
};

struct change change_begin(struct supervisor *supervisor, struct sandbox *sandbox);

/* Safe to call twice. */
void change_end(struct change *change);

/*
 * Writes the copy to the catalog and, in a cluster, to etcd. After a failure the old record stays
 * stored. Fails for a sandbox that has been removed.
 */
int change_store(struct change *change, struct error *err);

/* As change_store, but the cluster is not told. */
int change_store_locally(struct change *change, struct error *err);

/* For a detail that may be lost: writes the row without a sync, and ignores a failure. */
void change_store_lazily(struct change *change);

/* Gives the sandbox the edited record. The caller also holds the sandbox's `lock`. */
void change_apply(const struct change *change);

/* Stores and then applies. */
int change_commit(struct change *change, struct error *err);

/* Stores the sandbox's record as it is. */
int change_store_present(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);
