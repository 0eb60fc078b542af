/*
 * The client's calls on the control plane: sandboxes and snapshots. A `reference` is a sandbox's
 * name, its id, or a prefix of its id.
 */
#pragma once

#include "client/client.h"

/*
 * Both return the sandbox's description as `ramet inspect` prints it, and fill in `target` unless
 * that is NULL.
 */
json_t *client_sandbox_create(struct client *client, const json_t *body,
                              void (*tick)(void *data, uint64_t bytes), void *data,
                              struct target *target, struct error *err);
json_t *client_sandbox_get(struct client *client, const char *reference, struct target *target,
                           struct error *err);

/* Returns descriptions, oldest first. Each of `labels` is "KEY=VALUE" or "KEY"; all must match. */
json_t *client_sandbox_list(struct client *client, const char *const *labels, struct error *err);

/* Those labels as the value of the query parameter metadata. Free with g_free. */
char *client_label_filter(const char *const *labels);

enum { TTL_AS_PARENT = -1 };

struct fork_options {
    int64_t count;
    int64_t ttl_ms;   /* 0 for no expiry, or TTL_AS_PARENT. */
    const char *node; /* May be NULL, as may `name`. */
    const char *name; /* The children are NAME-0, NAME-1 and so on. */
    bool strict;
    bool allow_shared;
    bool ephemeral; /* The daemon removes the children when this client's connection closes. */
};

/*
 * Returns an array with an item for each child: its description, or {"error": ...} as the daemon
 * sent it. `targets` is NULL, or has room for all children.
 */
json_t *client_sandbox_fork(struct client *client, const char *reference,
                            const struct fork_options *options, struct target *targets,
                            struct error *err);

/* Returns the sandbox's description after the rollback. */
json_t *client_sandbox_rollback(struct client *client, const char *reference, const char *snapshot,
                                struct error *err);

int client_sandbox_remove(struct client *client, const char *reference, struct error *err);

/* Returns {console, vmm, ended}. */
json_t *client_sandbox_logs(struct client *client, const char *reference, struct error *err);

/* Returns the report of what a fork would do, as `ramet audit --sandbox` prints it. */
json_t *client_sandbox_audit(struct client *client, const char *reference, struct error *err);

#define SNAPSHOTS_PATH "/ramet/v1/snapshots"

struct snapshot_options {
    bool disk_only;
    bool replace;
    bool allow_shared;
};

/* All three return the snapshot's description, as `ramet snapshot inspect` prints it. */
json_t *client_snapshot_get(struct client *client, const char *name, struct error *err);
json_t *client_snapshot_create(struct client *client, const char *sandbox, const char *name,
                               const struct snapshot_options *options, struct error *err);
json_t *client_snapshot_description(const json_t *view, struct error *err);

/* Fails if a snapshot could not be given this name now. */
int client_snapshot_check_name(struct client *client, const char *name, bool replace,
                               struct error *err);
