/* A sandbox on this host: its record, its VM and its locks. lifecycle.h has the operations. */
#pragma once

#include "sandbox/forwards.h"
#include "sandbox/record.h"
#include "vm/vm.h"

/* The three locks are taken in the order in which they stand here. */
struct sandbox {
    /* Fixed once the sandbox is in the table. */
    struct network *network;
    struct forwards *forwards;

    /* Held for a whole start, capture or removal, and so for as long as a guest delays one. */
    GMutex busy;
    struct vm vm;
    struct reservation reservation; /* while the sandbox starts */
    int64_t pause_retry_ms;         /* after a pause at the end of the TTL has failed */

    /* Held while the sandbox's row is written or deleted. */
    GMutex row_lock;
    bool row_is_durable;
    bool in_cluster; /* the cluster has had a record of the sandbox */

    /* Held briefly. The members of `record` that never change may be read without it. */
    GMutex lock;
    struct sandbox_record record;
    bool abandoned;    /* an ephemeral sandbox's client has gone */
    char *kill_reason; /* why the VMM was killed, until the sandbox has failed for that reason */

    /*
     * Copies from `vm`, for threads that cannot wait for `busy`. They are protected by `lock`, and
     * set while the sandbox is running.
     */
    struct agent_conn *agent;
    pid_t vmm_pid;
    int vmm_pidfd; /* borrowed, and closed once the sandbox is removed */
    uint32_t jail;

    /* Only for the evictor's thread: what the sandbox used when the host last had room. */
    uint64_t baseline_bytes[RESOURCE_COUNT];
};

/*
 * A sandbox with a copy of `record`, and no VM yet. `parent` is the network of the sandbox that
 * it is forked from on this host, or NULL.
 */
struct sandbox *sandbox_new(const struct sandbox_record *record, struct config_network *settings,
                            struct network *parent, struct error *err);
struct sandbox *sandbox_ref(struct sandbox *sandbox);
void sandbox_unref(struct sandbox *sandbox);
DEFINE_CLEANUP(struct sandbox *, sandbox_unref)

/* An array that owns a reference to each sandbox in it. */
GPtrArray *sandbox_array_new(void);

/* Copies the record as it is now. Clear `out` with sandbox_record_clear. */
void sandbox_copy_record(struct sandbox *sandbox, struct sandbox_record *out);

/* A sandbox at one moment, for the API's answers. A remote sandbox has only `record`. */
struct sandbox_info {
    struct sandbox_record record;
    pid_t vmm_pid;
    uint32_t jail;
    json_t *ports; /* see forwards_describe; may be NULL */
};

struct sandbox_info *sandbox_inspect(struct sandbox *sandbox);
void sandbox_info_free(struct sandbox_info *info);
DEFINE_CLEANUP(struct sandbox_info *, sandbox_info_free)

enum sandbox_state sandbox_state(struct sandbox *sandbox);
bool sandbox_is_removed(struct sandbox *sandbox);
bool sandbox_is_live(struct sandbox *sandbox);

/* Makes a change of state that sandbox_state_may_change allows. The caller holds `lock`. */
bool sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state);

/* The host memory that the sandbox's VMM shares with no other process. 0 unless it is running. */
uint64_t sandbox_private_bytes(struct sandbox *sandbox);

/*
 * Kills the VMM without waiting for `busy`. The thread that notices the death marks the sandbox as
 * failed, with `why` as the reason. Returns a pidfd for the caller to close, or -1 if there was no
 * VMM to kill.
 */
int sandbox_kill_vmm(struct sandbox *sandbox, const char *why);
bool sandbox_has_vmm(struct sandbox *sandbox);

/* Sends a signal to the VMM, if the sandbox is running. */
void sandbox_signal(struct sandbox *sandbox, int signal);

void sandbox_set_node(struct sandbox *sandbox, const char *node);

/* As sandbox_record_end_ms. */
int64_t sandbox_end_ms(struct sandbox *sandbox);

/* The fields by which an event names the sandbox. */
json_t *sandbox_event(struct sandbox *sandbox);

/* A new reference to the agent connection, or ERROR_NOT_RUNNING with the reason. */
struct agent_conn *sandbox_agent(struct sandbox *sandbox, struct error *err);

/* Free with g_free. */
char *sandbox_token(struct sandbox *sandbox);

/* These compare in constant time. */
bool sandbox_accepts_token(struct sandbox *sandbox, const char *token);
bool sandbox_accepts_traffic_token(struct sandbox *sandbox, const char *token);
