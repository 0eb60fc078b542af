/* Forks: one capture of a running sandbox, and children that start from it. Every call blocks. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"

enum { FORK_MAX_CHILDREN = 100 };
#define TTL_INHERIT (-1)

struct fork_request {
    int count;
    int first_index;
    int64_t ttl_ms;      /* 0 for none, or TTL_INHERIT */
    const char *attempt; /* this and `ephemeral` are as in struct sandbox_record */
    bool ephemeral;
    enum tolerance tolerance;
    int hangup_fd; /* children that have not been started when this hangs up are dropped */
};

/* Start it zeroed, and clear it even after a failure. */
struct fork_result {
    GPtrArray *children;    /* in index order, the failed ones too */
    struct error *failures; /* for each child; an empty message means that the child runs */
    struct capture *capture;
};

void fork_result_clear(struct fork_result *result);

/*
 * Captures `parent` and starts its children. After a failure no child is left. Otherwise each child
 * has its own outcome in `result`.
 */
int fork_sandbox(struct supervisor *supervisor, struct sandbox *parent,
                 const struct fork_request *request, struct fork_result *result, struct error *err);

/* As fork_sandbox, for a parent on another node, which has made the capture. */
int fork_from_capture(struct supervisor *supervisor, const struct sandbox_record *parent,
                      struct capture *capture, const struct fork_request *request,
                      struct fork_result *result, struct error *err);
