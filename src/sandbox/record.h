/*
 * A sandbox's record: all that is stored about it in the catalog and, in a cluster, in etcd. It is
 * plain data, with no VM and no lock.
 */
#pragma once

#include "artifacts/api_keys.h"
#include "vm/capture.h"
#include "vm/spec.h"
#include "vmm/meter.h"

enum { SANDBOX_ID_LENGTH = 20, SANDBOX_TOKEN_LENGTH = 64 };

/* docs/architecture.md draws the changes between these states. */
enum sandbox_state {
    SANDBOX_STARTING, /* new, and not resealed yet; users see "resealing" */
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,
    SANDBOX_RESUMING,  /* still stored and shown as paused, but counted as live */
    SANDBOX_REBOOTING, /* still stored and shown as running, but its VM has to be booted again */
    SANDBOX_FAILED,
    SANDBOX_RECOVERING, /* still stored and shown as failed, but its disk is being booted */
    SANDBOX_REMOVED,    /* out of the table and the catalog; only references to it remain */
    SANDBOX_STATE_COUNT,
};

/* What happens at the end of the time to live. Children inherit it. */
struct ttl_policy {
    bool pauses;
    bool drops_memory; /* when it pauses */
    bool auto_resume;  /* at a request to the data plane, however the sandbox was paused */
};

struct sandbox_record {
    /* These never change once the sandbox is in the table. */
    char id[SANDBOX_ID_LENGTH + 1];
    char *tenant; /* NULL for the administrator */
    char *parent;
    int64_t index; /* among the children of one fork */
    struct spec spec;
    int64_t created_ms;
    struct ttl_policy policy;
    bool ephemeral; /* it ends with its client's connection, and so with the daemon */
    char *attempt;  /* of the idempotent request that made the sandbox; may be NULL */

    enum sandbox_state state;
    int64_t epoch;                        /* only the holder of the sandbox's `busy` changes it */
    char *name;                           /* after its tenant */
    char key_id[API_KEY_ID_LENGTH + 1];   /* of the key whose limits were last applied */
    char *reason;                         /* why it failed, was evicted or was removed */
    char *node;                           /* the present or last owner; NULL outside a cluster */
    char token[SANDBOX_TOKEN_LENGTH + 1]; /* empty until it first runs, and once removed */
    char generation[UUID_TEXT_BYTES];     /* the VM generation id */
    json_t *network;                      /* see network_new */
    json_t *report;                       /* of the last reseal */
    struct meter_totals totals;           /* in a copy, what the sandbox's meter said then */

    /* Times are by the wall clock. */
    int64_t ttl_ms;       /* 0 for none */
    int64_t expires_ms;   /* when the time to live ends; 0 without one, or while it stands still */
    int64_t retention_ms; /* how long the sandbox may stay paused; 0 for ever */
    int64_t failed_ms;
    bool
        ttl_capped; /* its key allows less time than was asked for, so the end must not remove it */

    /* These describe the last pause. */
    struct digest manifest; /* empty unless the sandbox is paused */
    json_t *stored;         /* for a tenant, what that manifest counts as; see key_quota_measure */
    int64_t paused_ms;
    bool paused_disk_only;
    bool paused_unfrozen;      /* the guest did not freeze, so the memory must never be copied */
    bool paused_without_hooks; /* its before-capture hooks failed, or were left out */
    bool evicted;              /* it is paused for lack of memory, and resumes when there is room */
};

/* The name that users see. */
const char *sandbox_state_name(enum sandbox_state state);
bool sandbox_state_may_change(enum sandbox_state from, enum sandbox_state to);

/* Whether a sandbox in this state has a VM, or has been promised one. */
bool sandbox_state_is_live(enum sandbox_state state);

/* Whether a sandbox in this state has its memory or its disk in the store, to be resumed. */
bool sandbox_state_is_paused(enum sandbox_state state);

/* Fills a record with a new id, in SANDBOX_STARTING. */
void sandbox_record_init(struct sandbox_record *record, const struct spec *spec);
void sandbox_record_copy(const struct sandbox_record *record, struct sandbox_record *out);

/* Copies the members that a change may edit: all that can change but the state, node and report. */
void sandbox_record_update(struct sandbox_record *record, const struct sandbox_record *from);

/* Safe on a zeroed record. */
void sandbox_record_clear(struct sandbox_record *record);

/* Convert a record to and from a row of CATALOG_SANDBOXES. Clear `out` even after a failure. If
 * only the spec is at fault, the rest of `out` is filled. */
json_t *sandbox_record_to_row(const struct sandbox_record *record);
int sandbox_record_from_row(const json_t *row, struct sandbox_record *out, struct error *err);

/* Makes the record that of a sandbox which has failed just now. */
void sandbox_record_fail(struct sandbox_record *record, const char *reason);

/* Whether the end of the time to live pauses the sandbox. */
bool sandbox_record_pauses(const struct sandbox_record *record);

/* Whether the workload has ever run, so that the disk may have work on it. */
bool sandbox_record_has_run(const struct sandbox_record *record);

/*
 * When the present state ends by itself: at the end of the time to live, of the retention, or of
 * the day for which a sandbox that never ran is kept. 0 is never.
 */
int64_t sandbox_record_end_ms(const struct sandbox_record *record);
bool sandbox_record_has_expired(const struct sandbox_record *record);

/*
 * Whether `reference` is the sandbox's name or id. TENANT/ID means only a sandbox of that tenant,
 * as it does for a prefix of the id in the second function.
 */
bool sandbox_record_is_called(const struct sandbox_record *record, const char *reference);
bool sandbox_record_has_prefix(const struct sandbox_record *record, const char *reference);

/* What the sandbox counts as against its tenant's quotas; see struct quota_ledger. */
json_t *sandbox_record_usage(const struct sandbox_record *record);

/* {id, parent, epoch, index}, as the guest is told. */
json_t *sandbox_record_identity(const struct sandbox_record *record);

/* Derives the token for a sandbox's ports, which does not reveal `token`. Free with g_free. */
char *sandbox_traffic_token(const char *token);
