/* What can be done to a sandbox. Any thread may call, and every call blocks. */
#pragma once

#include "sandbox/host.h"

enum { FORK_MAX_CHILDREN = 100 };

#define TTL_INHERIT (-1)

struct create_request {
    struct profile_request profile;
    const char *name; /* may be NULL */
    int64_t ttl_ms;   /* 0 for none */
    bool bound;
};

struct create_result {
    bool booted;   /* no boot snapshot could be used */
    json_t *notes; /* an array of the caller's, to add to */
};

struct sandbox *lifecycle_create(struct host *host, const struct create_request *request,
                                 struct create_result *result, struct error *err);

struct fork_request {
    int count;
    int64_t ttl_ms; /* 0 for none, or TTL_INHERIT */
    bool bound;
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

/* Has the keeper remove it. Does not block. */
void lifecycle_abandon(struct host *host, struct sandbox *sandbox);

/* Restarts its time to live. With `extend_only`, never brings its end nearer. */
int lifecycle_set_ttl(struct host *host, struct sandbox *sandbox, int64_t ttl_ms, bool extend_only,
                      struct error *err);

/* After a call on its link failed: if the sandbox has ended, says why. Returns -1. */
int lifecycle_explain(struct host *host, struct sandbox *sandbox, struct error *err);

/* For the host. Takes over from an earlier daemon; notices a death or an expiry without waiting. */
void lifecycle_adopt(struct host *host, struct sandbox *sandbox);
void lifecycle_tend(struct host *host, struct sandbox *sandbox);
