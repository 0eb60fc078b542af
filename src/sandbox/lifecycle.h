/* What can be done to a sandbox. Any thread may call, and every call blocks. */
#pragma once

#include "agent/risks.h"
#include "artifacts/origin.h"

enum { FORK_MAX_CHILDREN = 100 };

#define TTL_INHERIT (-1)

struct create_request {
    struct spec_request spec;
    const char *name;     /* may be NULL */
    json_t *network;      /* see network_new */
    int64_t ttl_ms;       /* 0 for none */
    int64_t retention_ms; /* as a paused one; 0 for ever */
    struct ttl_policy policy;
    const char *request; /* see struct sandbox */
    bool bound;
    bool unpooled; /* neither takes from the pool nor counts as a use */
};

struct create_result {
    struct origin_result origin;
    bool pooled;
};

struct sandbox *lifecycle_create(struct host *host, const struct create_request *request,
                                 struct create_result *result, struct error *err);

struct fork_request {
    int count;
    int first_index;
    struct capture *capture; /* of a parent on another node; NULL captures it now */
    int64_t ttl_ms;          /* 0 for none, or TTL_INHERIT */
    const char *request;     /* see struct sandbox */
    bool bound;
    enum tolerance tolerance;
    int hangup_fd; /* children that have not been started when this hangs up are dropped */
};

struct fork_result {
    GPtrArray *children;    /* in index order, the failed ones too */
    struct error *failures; /* for each child; an empty message means that it runs */
    struct capture *capture;
};

/* A failure means that no child was tried. Otherwise each has its own result. */
int lifecycle_fork(struct host *host, struct sandbox *parent, const struct fork_request *request,
                   struct fork_result *result, struct error *err);
void fork_result_clear(struct fork_result *result);

/* Kills it and frees all that is its alone. `why` ends "sandbox X was not found: ...". */
void lifecycle_remove(struct host *host, struct sandbox *sandbox, const char *why);

/* The same in two parts, so that a caller can be answered in between. False if it was gone. */
bool lifecycle_unregister(struct host *host, struct sandbox *sandbox, const char *why);
void lifecycle_teardown(struct host *host, struct sandbox *sandbox);

/*
 * Stores its state, as snapshot_io_write does, for others to start from. It runs on, or stays
 * paused. `tolerance` counts only with the memory. The caller holds the store.
 */
struct manifest *lifecycle_save(struct host *host, struct sandbox *sandbox, bool with_memory,
                                enum tolerance tolerance, uint64_t *added, struct error *err);

/* Stores its state durably and ends its VMM. After a failure it runs on. */
int lifecycle_pause(struct host *host, struct sandbox *sandbox, bool with_memory,
                    struct error *err);

/* Returns 1 if it was resumed, and 0 if it was running. After a failure it is still paused. */
int lifecycle_resume(struct host *host, struct sandbox *sandbox, bool boot_disk, struct error *err);

/* Resumes it if it is paused with its memory and has asked to be woken by requests. */
int lifecycle_wake(struct host *host, struct sandbox *sandbox, struct error *err);

/* How long it may stay paused before it is removed; 0 is for ever. */
int lifecycle_set_retention(struct host *host, struct sandbox *sandbox, int64_t retention_ms,
                            struct error *err);

/* Has the keeper remove it. Does not block. */
void lifecycle_abandon(struct host *host, struct sandbox *sandbox);

/* Restarts its time to live; 0 is for ever. With `extend_only`, never brings its end nearer. */
int lifecycle_set_ttl(struct host *host, struct sandbox *sandbox, int64_t ttl_ms, bool extend_only,
                      struct error *err);

/* Sets when it ends, by the wall clock, and leaves its time to live as it is. 0 is never. */
int lifecycle_set_end(struct host *host, struct sandbox *sandbox, int64_t end_ms,
                      struct error *err);

/* Replaces the members of its network's document that `changes` has. */
int lifecycle_set_network(struct host *host, struct sandbox *sandbox, json_t *changes,
                          struct error *err);

/* After a call on its link failed: if the sandbox has ended, says why. Returns -1. */
int lifecycle_explain(struct host *host, struct sandbox *sandbox, struct error *err);

/* For the host. Takes over from an earlier daemon; notices a death or an expiry without waiting. */
void lifecycle_adopt(struct host *host, struct sandbox *sandbox);
void lifecycle_check_expiry(struct host *host, struct sandbox *sandbox);
