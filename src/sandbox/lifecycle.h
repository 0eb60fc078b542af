/* Creating and removing a sandbox, and changing its settings. Any thread may call, and every call
 * blocks. */
#pragma once

#include "artifacts/origin.h"
#include "sandbox/supervisor.h"

struct create_request {
    struct spec_request spec;
    const char *name;     /* may be NULL */
    json_t *network;      /* see network_new */
    int64_t ttl_ms;       /* 0 for none */
    int64_t retention_ms; /* as a paused one; 0 for ever */
    struct ttl_policy policy;
    const char *attempt; /* see struct sandbox_record, as for the next */
    bool ephemeral;
    bool unpooled; /* neither takes from the pool nor counts as a use */
};

struct create_result {
    struct origin_result origin;
    bool pooled;
};

struct sandbox *lifecycle_create(struct supervisor *supervisor,
                                 const struct create_request *request, struct create_result *result,
                                 struct error *err);

/* Kills it and frees all that is its alone. `why` ends "sandbox X was not found: ...". */
void lifecycle_remove(struct supervisor *supervisor, struct sandbox *sandbox, const char *why);

/*
 * For a removal that a client is to be told of. If the cluster kept its record, another node could
 * bring the sandbox back, so call this first, and remove nothing if it fails.
 */
int lifecycle_remove_from_cluster(struct supervisor *supervisor, struct sandbox *sandbox,
                                  struct error *err);

/* lifecycle_remove in two parts, so that a caller can be answered in between. False if it was gone.
 */
bool lifecycle_unregister(struct supervisor *supervisor, struct sandbox *sandbox, const char *why);
void lifecycle_teardown(struct supervisor *supervisor, struct sandbox *sandbox);

/* How long it may stay paused before it is removed; 0 is for ever. */
int lifecycle_set_retention(struct supervisor *supervisor, struct sandbox *sandbox,
                            int64_t retention_ms, struct error *err);

/* Has the keeper remove it. Does not block. */
void lifecycle_abandon(struct supervisor *supervisor, struct sandbox *sandbox);

/* Restarts its time to live; 0 is for ever. With `extend_only`, never brings its end nearer. */
int lifecycle_set_ttl(struct supervisor *supervisor, struct sandbox *sandbox, int64_t ttl_ms,
                      bool extend_only, struct error *err);

/* Sets when it ends, by the wall clock, and leaves its time to live as it is. 0 is never. */
int lifecycle_set_end(struct supervisor *supervisor, struct sandbox *sandbox, int64_t end_ms,
                      struct error *err);

/* Replaces the members of its network's document that `changes` has. */
int lifecycle_set_network(struct supervisor *supervisor, struct sandbox *sandbox, json_t *changes,
                          struct error *err);

/* After a call on its link failed: if the sandbox has ended, says why. Returns -1. */
int lifecycle_explain(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/*
 * For the reaper. Notices that the VMM has died, and removes a sandbox whose time is up. Returns
 * true if the sandbox is to be paused instead. Does nothing while the sandbox is busy.
 */
bool lifecycle_check_expiry(struct supervisor *supervisor, struct sandbox *sandbox);
