/* A sandbox: a VM with an identity. This is its record; lifecycle.h has what can be done to it. */
#pragma once

#include "resources/reservations.h"
#include "vm/spec.h"
#include "vm/vm.h"

enum { SANDBOX_ID_LENGTH = 20, SANDBOX_TOKEN_LENGTH = 64 };

enum { SANDBOX_FAILED_KEEP_MS = 24 * 3600 * 1000 };

enum sandbox_state { SANDBOX_RESEALING, SANDBOX_RUNNING, SANDBOX_PAUSED, SANDBOX_FAILED };

/* What becomes of it at the end of its time to live. Children inherit it. */
struct ttl_policy {
    bool pauses;
    bool drops_memory; /* when it pauses */
    bool auto_resume;  /* at a request to its data plane, however it was paused */
};

struct sandbox;

/* Carries the connections to a stand-in's forwarded ports to wherever the real sandbox is. */
struct tunnel {
    void (*carry)(struct tunnel *tunnel, struct sandbox *stand_in, int port, int fd);
    void (*unref)(struct tunnel *tunnel);
};

struct sandbox {
    /* Fixed once it is registered. */
    char id[SANDBOX_ID_LENGTH + 1];
    char *parent;
    int64_t epoch;
    int64_t index;
    struct spec spec;
    struct network *network;
    struct tunnel *tunnel; /* set for a stand-in; a g_atomic_rc_box, of which it owns a reference */
    int64_t created_ms;
    struct ttl_policy policy;
    bool bound;    /* to a client's connection, so it does not outlive the daemon either */
    char *request; /* stands for the idempotency key under which it was made; may be NULL */

    /* Held for a whole start, capture or removal. Take it before `lock`. */
    GMutex busy;
    struct vm vm;
    struct reservation reservation; /* while it starts */

    /* Held while its row is written or deleted. Take it after `busy`, and before all others. */
    GMutex recording;
    bool row_is_durable;
    bool recorded; /* in the cluster */

    /* The guard's own: what it used when the host last had room. */
    uint64_t settled_bytes[RESOURCE_COUNT];

    /* Held briefly, for all below. */
    GMutex lock;
    enum sandbox_state state;
    bool removed;
    bool resuming; /* so it counts as live, though it is paused */
    bool paused_disk_only;
    char *name;
    char *node; /* that has or had it; NULL outside a cluster */
    char *reason;
    char *kill_reason; /* why its VMM was killed, until it has failed for that reason */
    char token[SANDBOX_TOKEN_LENGTH + 1]; /* empty unless it is running or paused */
    struct digest manifest;               /* set while it is paused; changed under `busy` too */
    struct agent_conn *agent;             /* set while it is running */
    pid_t vmm_pid;
    int vmm_pidfd;        /* borrowed from `vm`; valid with vmm_pid, unless it is removed */
    uint32_t jail;        /* the layers around that process */
    int64_t ttl_ms;       /* 0 for none */
    int64_t expires_ms;   /* by the wall clock; 0 for never */
    int64_t retention_ms; /* how long it may stay paused; 0 for ever */
    int64_t paused_ms;    /* when it last was; 0 if that is not known */
    json_t *report;       /* of its reseal */
    GQueue forwards;
};

/* A record with a new id, in the state "resealing". */
struct sandbox *sandbox_new(const struct spec *spec);
struct sandbox *sandbox_ref(struct sandbox *sandbox);
void sandbox_unref(struct sandbox *sandbox);
DEFINE_CLEANUP(struct sandbox *, sandbox_unref)

/* Once its lineage is set, and before it is registered. `parent` may be NULL. */
int sandbox_set_network(struct sandbox *sandbox, struct config_network *settings, json_t *document,
                        const struct sandbox *parent, struct error *err);

/* {id, parent, epoch, index} */
json_t *sandbox_identity(const struct sandbox *sandbox);

/* An array that owns a reference to each sandbox in it. */
GPtrArray *sandbox_array_new(void);

/* To and from the catalog. The caller of sandbox_to_row holds `busy`. */
json_t *sandbox_to_row(struct sandbox *sandbox);
struct sandbox *sandbox_from_row(const json_t *row, struct config_network *settings,
                                 struct error *err);

/* What `ramet inspect` prints. It holds no secret. */
json_t *sandbox_describe(struct sandbox *sandbox);

enum sandbox_state sandbox_state(struct sandbox *sandbox);
const char *sandbox_state_name(enum sandbox_state state);
bool sandbox_is_removed(struct sandbox *sandbox);

/* Whether it has a VM, or has been promised one. */
bool sandbox_is_live(struct sandbox *sandbox);
void sandbox_set_resuming(struct sandbox *sandbox, bool resuming);

/* The host memory that its VMM shares with no other. 0 unless it is running. */
uint64_t sandbox_private_bytes(struct sandbox *sandbox);

/*
 * Kills its VMM without waiting for `busy`. Whoever notices has it fail with `why`. Returns a pidfd
 * for the caller to close, or -1 if there was nothing to stop.
 */
int sandbox_stop(struct sandbox *sandbox, const char *why);
bool sandbox_can_stop(struct sandbox *sandbox);

/* Sends a signal to its VMM, if it is running. */
void sandbox_signal(struct sandbox *sandbox, int signal);

void sandbox_set_node(struct sandbox *sandbox, const char *node);

/* By the wall clock, when its time to live or its time as a paused one ends; 0 for never. */
int64_t sandbox_end_ms(struct sandbox *sandbox);

/* The fields by which an event names it. */
json_t *sandbox_event(struct sandbox *sandbox);

/* A new reference to its link, or ERROR_NOT_RUNNING with the reason. */
struct agent_conn *sandbox_agent(struct sandbox *sandbox, struct error *err);

/* Free with g_free. */
char *sandbox_token(struct sandbox *sandbox);

/* For requests to its ports. Derived from its token, which it does not reveal. */
char *sandbox_traffic_token(struct sandbox *sandbox);

/* In constant time. */
bool sandbox_accepts_token(struct sandbox *sandbox, const char *token);
bool sandbox_accepts_traffic_token(struct sandbox *sandbox, const char *token);
