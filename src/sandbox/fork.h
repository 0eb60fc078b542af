/* Forks: one capture of a sandbox, and children that start from it. Every call blocks. */
#pragma once

#include "agent/risks.h"
#include "sandbox/supervisor.h"

enum { FORK_MAX_CHILDREN = 100 };
#define TTL_INHERIT (-1)

struct fork_request {
    int count;
    int first_index;
    int remote_count;   /* further children, which other nodes start */
    const json_t *mark; /* for fork_from_capture, as in struct fork_result */
    const char
        *name;      /* after the parent's tenant; the children are NAME-0 and so on; may be NULL */
    int64_t ttl_ms; /* 0 for none, or TTL_INHERIT */
    const char *attempt; /* this and `ephemeral` are as in struct sandbox_record */
    bool ephemeral;
    enum tolerance tolerance;
    int hangup_fd; /* children that have not been started when this hangs up are dropped */
};

/* Returns NULL if the children have no names. Free with g_free. */
char *fork_child_name(const struct fork_request *request, int index);

/* Fails if a child's name would be malformed or too long. */
int fork_check_names(const struct fork_request *request, struct error *err);

/* Start it zeroed, and clear it even after a failure. */
struct fork_result {
    GPtrArray *children;    /* in index order, the failed ones too */
    struct error *failures; /* for each child; an empty message means that the child runs */
    struct capture *capture;
    json_t *mark; /* of the fork in the parent's history; may be NULL */
    bool booted;  /* the parent was paused without its memory, so its disk was booted */
};

void fork_result_clear(struct fork_result *result);

/*
 * Captures `parent`, which stays running or paused, and starts its children. After a failure no
 * child is left. Otherwise each child has its own outcome in `result`.
 */
int fork_sandbox(struct supervisor *supervisor, struct sandbox *parent,
                 const struct fork_request *request, struct fork_result *result, struct error *err);

/* As fork_sandbox, for a parent on another node, which has made the capture. */
int fork_from_capture(struct supervisor *supervisor, const struct sandbox_record *parent,
                      struct capture *capture, bool booted, const struct fork_request *request,
                      struct fork_result *result, struct error *err);
