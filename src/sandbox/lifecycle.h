/*
 * Creating and removing a sandbox, and changing its settings. Any thread may call, and every call
 * blocks. A setting is stored before it takes effect, and never waits for the guest.
 */
#pragma once

#include "artifacts/origin.h"
#include "sandbox/supervisor.h"

struct create_request {
    const char *tenant; /* NULL for the administrator; `spec.from` and `name` are stored names */
    struct spec_request spec;
    const char *manifest; /* unless NULL, `spec.from` must be the snapshot with this manifest */
    const json_t *mounts; /* see requested_resolve */
    const char *name;     /* may be NULL */
    json_t *network;      /* see network_new */
    unsigned inherits;    /* the parts of `network` that a snapshot decides; see net/inherit.h */
    int64_t ttl_ms;       /* 0 for none */
    int64_t retention_ms; /* how long the sandbox may stay paused; 0 for ever */
    struct ttl_policy policy;
    const char *attempt; /* this and `ephemeral` are as in struct sandbox_record */
    bool ephemeral;
    bool unpooled;                   /* neither takes from the pool nor counts as a use */
    const struct progress *progress; /* its hangup ends the wait for services; may be NULL */
};

struct create_result {
    struct origin_result origin;
    bool pooled;
    int64_t entrypoint_pid; /* 0 without an entrypoint */
    json_t *start; /* a template's start that has yet to run, which the caller frees; or NULL */
};

/* Creates and starts a sandbox, waits for its services, and returns a new reference to it. */
struct sandbox *lifecycle_create(struct supervisor *supervisor,
                                 const struct create_request *request, struct create_result *result,
                                 struct error *err);

/*
 * Kills the sandbox and frees its resources. `why` completes "sandbox X was not found: ...". A
 * sandbox whose writes to a volume cannot be committed is stopped and kept instead, and the result
 * is then false.
 */
bool lifecycle_remove(struct supervisor *supervisor, struct sandbox *sandbox, const char *why);

/* As lifecycle_remove, but drops what the sandbox has written to volumes since the last commit. */
void lifecycle_discard(struct supervisor *supervisor, struct sandbox *sandbox, const char *why);

/*
 * Deletes the cluster's record of a sandbox. While that record exists, another node can bring the
 * sandbox back. So call this before a removal that a client will be told of, and remove nothing if
 * it fails.
 */
int lifecycle_remove_from_cluster(struct supervisor *supervisor, struct sandbox *sandbox,
                                  struct error *err);

/*
 * lifecycle_discard in two parts, so that a client can be answered in between. The first returns 1
 * if the second must follow, and 0 if the sandbox was removed already. It fails only if a paused
 * sandbox's row cannot be deleted, since the next daemon would bring that sandbox back.
 */
int lifecycle_unregister(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
                         struct error *err);
void lifecycle_teardown(struct supervisor *supervisor, struct sandbox *sandbox);

/*
 * As lifecycle_unregister, but returns 0 if the sandbox has been given more time, and fails if the
 * cluster's record cannot be deleted.
 */
int lifecycle_unregister_expired(struct supervisor *supervisor, struct sandbox *sandbox,
                                 const char *why, struct error *err);

/* Sets how long the sandbox may stay paused before it is removed; 0 is for ever. */
int lifecycle_set_retention(struct supervisor *supervisor, struct sandbox *sandbox,
                            int64_t retention_ms, struct error *err);

/* Asks the reaper to remove the sandbox. Does not block. */
void lifecycle_abandon(struct supervisor *supervisor, struct sandbox *sandbox);

/* Restarts the time to live; 0 is for ever. With `extend_only`, the end never comes nearer. */
int lifecycle_set_ttl(struct supervisor *supervisor, struct sandbox *sandbox, int64_t ttl_ms,
                      bool extend_only, struct error *err);

/* Sets when the sandbox expires, by the wall clock, and leaves `ttl_ms` as it is. 0 is never. */
int lifecycle_set_end(struct supervisor *supervisor, struct sandbox *sandbox, int64_t end_ms,
                      struct error *err);

/* Replaces the members of the sandbox's network document that `changes` has. */
int lifecycle_set_network(struct supervisor *supervisor, struct sandbox *sandbox, json_t *changes,
                          struct error *err);

/*
 * For a failed call on `agent`: if the sandbox has ended, has a new VM or is suspended, puts that
 * in `err`. Returns -1.
 */
int lifecycle_explain(struct supervisor *supervisor, struct sandbox *sandbox,
                      const struct agent_conn *agent, struct error *err);
