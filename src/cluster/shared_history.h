/*
 * Shares the history among the nodes; see history/segments.h. A sandbox's head is in etcd, and each
 * node keeps a copy of all heads. Its segments are in the bucket, each under a key of its own that
 * only the head has, so a change of the cluster key leaves them as they are. Any thread may call.
 */
#pragma once

#include "cluster/context.h"

/* Sets the history's `share`, and shared_history_free clears it. */
struct shared_history *shared_history_new(struct cluster *cluster, struct error *err);
void shared_history_free(struct shared_history *shared);

/* The thread that publishes, given the cluster. The second has it publish the rest, and end. */
void *shared_history_run(void *data);
void shared_history_finish(struct shared_history *shared);

/*
 * Publishes each new summary, and all of the sandbox `reference` if that is not NULL and is on this
 * node. Waits for up to `timeout_ms`.
 */
int shared_history_publish(struct cluster *cluster, const char *reference, int64_t timeout_ms,
                           struct error *err);

/* As shared_history_publish, before a sandbox or this node leaves. A failure is only logged. */
void shared_history_hand_over(struct cluster *cluster, const char *id);

/* Deletes the segments that no head lists, as after a crash, and adds their size to `*bytes`. */
int shared_history_sweep(struct cluster *cluster, bool dry_run, uint64_t *bytes, struct error *err);

/* How long a reader waits for the other nodes to publish. */
enum { SHARED_HISTORY_GATHER_MS = 3000 };
