/* The control plane's calls. `reference` is a name, an id or a prefix of one. */
#pragma once

#include "client/client.h"

/* These return descriptions, as `ramet inspect` prints them. `target` may be NULL. */
json_t *sandboxes_create(struct client *client, const json_t *body,
                         void (*tick)(void *data, uint64_t bytes), void *data,
                         struct target *target, struct error *err);
json_t *sandboxes_get(struct client *client, const char *reference, struct target *target,
                      struct error *err);

/* Oldest first. `labels` are "KEY=VALUE" or "KEY", and all must match. */
json_t *sandboxes_list(struct client *client, const char *const *labels, struct error *err);

enum { TTL_AS_PARENT = -1 };

struct fork_options {
    int64_t count;
    int64_t ttl_ms;   /* 0 for never, or TTL_AS_PARENT */
    const char *node; /* may be NULL */
    bool strict;
    bool allow_shared;
    bool bound; /* to this client's connection */
};

/*
 * An array with a description or an {"error": ...} as the daemon sent it for each child. `targets`
 * is NULL, or has room for each.
 */
json_t *sandboxes_fork(struct client *client, const char *reference,
                       const struct fork_options *options, struct target *targets,
                       struct error *err);

int sandboxes_remove(struct client *client, const char *reference, struct error *err);

/* {console, vmm, ended} */
json_t *sandboxes_logs(struct client *client, const char *reference, struct error *err);

/* What a fork would do, as `ramet audit --sandbox` prints it. */
json_t *sandboxes_audit(struct client *client, const char *reference, struct error *err);
