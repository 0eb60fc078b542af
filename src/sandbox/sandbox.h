/* A sandbox on this host: its record, its VM and its locks. lifecycle.h has the operations. */
#pragma once

#include "artifacts/key_quota.h"
#include "sandbox/forwards.h"
#include "sandbox/record.h"
#include "vm/vm.h"

#include <stdatomic.h>

/* Why a running sandbox's VMM is stopped by a signal; see suspend.h. */
enum suspend_cause {
    SUSPEND_FENCED = 1, /* the node has no lease in the cluster */
    SUSPEND_MEMORY = 2,
    SUSPEND_DISK = 4,
    SUSPEND_EXPIRED = 8, /* its time to live has ended, and it could not be paused */
};

/* Lets a suspended VMM run, unless the node is without its lease. */
enum exemption {
    EXEMPT_NOT,
    EXEMPT_FOR_FREEZE,  /* until it is suspended anew, as a guest that goes on growing is */
    EXEMPT_FOR_CAPTURE, /* in any case, since the VMM is about to stop the vCPUs itself */
};

/* Why this daemon last gave a running sandbox a new VM. */
enum restart { RESTART_NONE, RESTART_REBOOT, RESTART_ROLLBACK };

struct suspension {
    unsigned causes;
    char *reason; /* NULL if the only cause is SUSPEND_FENCED */
    enum exemption exemption;
    const char *overdue; /* why the holder of `busy` must stop waiting for the guest, or NULL */
};

/* The four locks are taken in the order in which they stand here. */
struct sandbox {
    /* Fixed once the sandbox is in the table. */
    struct network *network;
    struct forwards *forwards;
    struct journal *journal;
    struct meter *meter;

    /* Held for a whole commit of a volume. */
    GMutex committing;

    /* Held for a whole start, capture or removal, and so for as long as a guest delays one. */
    GMutex busy;
    struct vm vm;
    struct reservation reservation; /* while the sandbox starts */
    struct key_claim *key_claim;    /* likewise; may be NULL */
    bool announced;                 /* an event has told of the sandbox */
    bool needs_reseal; /* the reseal after a freeze was interrupted, or has not begun */
    bool ending;       /* its disk is frozen for its last commit; see volume_commit.h */

    /* Held while the sandbox's row is written or deleted; see change.h. */
    GMutex row_lock;
    bool row_is_deleted;
    atomic_bool in_cluster; /* the cluster has had a record of the sandbox */

    /* Held briefly. The members of `record` that never change may be read without it. */
    GMutex lock;
    struct sandbox_record record;
    char *kill_reason; /* why the VMM was killed, until the sandbox has failed for that reason */
    struct suspension suspension;
    enum restart restart;
    bool abandoned; /* an ephemeral sandbox's client has gone */

    /* These are protected by `lock` too. Times are on the monotonic clock. */
    int64_t retry_ms; /* when to enforce its expiry again, after a failure to do so */
    int64_t since_ms; /* this and `stored_bytes` are as in struct activity */
    uint64_t stored_bytes;
    int64_t wanted_ms; /* when a client last asked for the sandbox to run */

    /*
     * Copies from `vm`, for threads that cannot wait for `busy`. They are protected by `lock`, and
     * set while the sandbox is running, and all but `agent` during its reseal too. An evicted
     * sandbox keeps `agent`, for its waiting clients.
     */
    struct agent_conn *agent;
    pid_t vmm_pid;
    int vmm_pidfd; /* borrowed, and closed once the sandbox is removed */
    uint32_t jail;
    const struct process *next_vmm; /* during a rollback's reseal; protected by `lock` */

    struct meter_totals stored_totals; /* only for the sampler's thread */

    /* Only for the evictor's thread: what the sandbox used when the host last had room. */
    uint64_t baseline_bytes[RESOURCE_COUNT];

    /* Only for the evictor and its threads; see daemon/eviction.c. */
    _Atomic int64_t next_move_ms; /* after a move has failed, on the monotonic clock */
    atomic_bool is_moving;        /* it is being evicted or resumed */
    atomic_bool was_refused;      /* its last resume found no room */

    /* Set while one of the reaper's threads does that work. */
    atomic_bool is_expiring;
    atomic_bool is_being_repaired;
    atomic_bool is_being_polled;

    /* It lives on in the cluster, or another node has ended it, so its removal here is no end. */
    atomic_bool handed_over;
    atomic_bool deletes_record; /* this node's last write of the cluster's record is a delete */

    /* Only for the thread that removes the sandbox; see recording.h. */
    int64_t removed_ms;
    int64_t end_step;

    /* For a tenant whose key has been removed; see daemon/key_watcher.h. */
    atomic_bool is_being_stopped;
    atomic_bool may_run_without_key; /* the administrator has resumed it */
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
    bool waits;    /* it is suspended or evicted, for the record's reason */
    json_t *ports; /* see forwards_describe; may be NULL */

    json_t *daemon_ceiling; /* may be NULL */
};

struct sandbox_info *sandbox_inspect(struct sandbox *sandbox);
void sandbox_info_free(struct sandbox_info *info);
DEFINE_CLEANUP(struct sandbox_info *, sandbox_info_free)

enum sandbox_state sandbox_state(struct sandbox *sandbox);
bool sandbox_is_removed(struct sandbox *sandbox);
bool sandbox_is_live(struct sandbox *sandbox);

/* Makes a change of state that sandbox_state_may_change allows. The caller holds `lock`. */
bool sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state);

/* Gives a new VM the sandbox's limit, relaxed for the reseal. The caller holds `busy`. */
int sandbox_limit_disk(struct sandbox *sandbox, struct error *err);

/* The host memory that the sandbox's VMM shares with no other process. 0 unless it is running. */
uint64_t sandbox_private_bytes(struct sandbox *sandbox);

/*
 * Kills the VMM without waiting for `busy`. The thread that notices the death marks the sandbox as
 * failed, with `why` as the reason. Returns a pidfd for the caller to close, or -1 if there was no
 * VMM to kill.
 */
int sandbox_kill_vmm(struct sandbox *sandbox, const char *why);
bool sandbox_has_vmm(struct sandbox *sandbox);

/* The callers of these three hold `lock`. */
bool sandbox_has_vmm_locked(const struct sandbox *sandbox);
const char *sandbox_reason(const struct sandbox *sandbox); /* as users see it; may be NULL */
void sandbox_drop_agent(struct sandbox *sandbox);          /* fails the calls that wait on it */

void sandbox_set_node(struct sandbox *sandbox, const char *node);

/* As sandbox_record_end_ms. */
int64_t sandbox_end_ms(struct sandbox *sandbox);

/* The fields by which an event names the sandbox. */
json_t *sandbox_event(struct sandbox *sandbox);

/* Fails with the reason, unless the state is SANDBOX_RUNNING. */
int sandbox_require_running(struct sandbox *sandbox, struct error *err);

/*
 * A new reference to the agent connection, or the error of sandbox_require_running. Calls to a
 * sandbox that is suspended or evicted wait until it runs again.
 */
struct agent_conn *sandbox_agent(struct sandbox *sandbox, struct error *err);

/* Free with g_free. */
char *sandbox_token(struct sandbox *sandbox);
