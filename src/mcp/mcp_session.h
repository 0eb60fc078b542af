/*
 * The resources of one MCP session: the sandboxes and snapshots that its model has made. The model
 * can name no others. Any thread may call.
 */
#pragma once

#include "mcp/settings.h"
#include "mcp/workspace/baseline.h"

#include <pthread.h>

/*
 * The connection that owns ephemeral sandboxes. The daemon removes those sandboxes when the
 * connection closes, however this process ends. Reference-counted.
 */
struct owner_conn {
    struct client *client;
};

/* Takes ownership of `client`. */
struct owner_conn *owner_conn_new(struct client *client);
void owner_conn_unref(struct owner_conn *conn);
DEFINE_CLEANUP(struct owner_conn *, owner_conn_unref)

/* One of the session's sandboxes. Reference-counted. */
struct mcp_sandbox {
    struct target target;
    struct owner_conn *conn;
    /*
     * Protects `baseline`. A tool holds it for as long as the guest's files must match the
     * baseline, or what the tool has read of them. It is taken before every other lock.
     */
    pthread_mutex_t busy;
    struct baseline *baseline; /* NULL without a workspace. */
};

struct mcp_sandbox *mcp_sandbox_new(const struct target *target, struct owner_conn *conn,
                                    struct baseline *baseline);
void mcp_sandbox_unref(struct mcp_sandbox *sandbox);
DEFINE_CLEANUP(struct mcp_sandbox *, mcp_sandbox_unref)

/* Releases `busy`, and drops the reference. */
void mcp_sandbox_unlock(struct mcp_sandbox *sandbox);
DEFINE_CLEANUP(struct mcp_sandbox *, mcp_sandbox_unlock)

/* Takes ownership of `baseline`, which may be NULL. The caller holds `busy`. */
void mcp_sandbox_set_baseline(struct mcp_sandbox *sandbox, struct baseline *baseline);

struct mcp_session {
    const struct mcp_settings *settings;
    struct project *project; /* NULL without a workspace. */
    /* Labels the session's sandboxes, and prefixes the stored names of its snapshots. */
    char *mark;
    GMutex stages_lock; /* Held while stages are counted and one is added. */

    /* Protects the fields below. */
    GMutex lock;
    GHashTable *sandboxes;
    int64_t reserved;
    GPtrArray *snapshots;
    json_t *base; /* The snapshot in --from, as it was last described. */
};

int mcp_session_init(struct mcp_session *session, const struct mcp_settings *settings,
                     struct error *err);

/*
 * Frees the session, and removes its sandboxes from the daemon. Removes its snapshots too, unless
 * the settings keep them. No tool call may be running.
 */
void mcp_session_clear(struct mcp_session *session);

/*
 * Reserves room for sandboxes that are being made. Afterwards, whether or not they were made,
 * release the reservation by passing the negative count.
 */
int mcp_session_reserve(struct mcp_session *session, int64_t count, struct error *err);

/* Adds `sandbox`, and takes ownership of it. */
void mcp_session_put(struct mcp_session *session, struct mcp_sandbox *sandbox);
struct mcp_sandbox *mcp_session_find(struct mcp_session *session, const char *id,
                                     struct error *err);
void mcp_session_forget(struct mcp_session *session, const char *id);

/* Returns the sandboxes' descriptions, oldest first, and forgets sandboxes that are gone. */
json_t *mcp_session_describe(struct mcp_session *session, struct client *client, struct error *err);

/*
 * Returns the description of the snapshot in --from, which is empty for an image. It limits the
 * model even after the user has removed that snapshot.
 */
json_t *mcp_session_base(struct mcp_session *session, struct client *client, struct error *err);

/* Returns the daemon's name for one of the model's snapshots. Free with g_free. */
char *mcp_session_stored_name(const struct mcp_session *session, const char *name);

/* Stores a snapshot, and returns {name, sandbox_id, created_at}. The caller holds `busy`. */
json_t *mcp_session_add_snapshot(struct mcp_session *session, struct client *client,
                                 const struct mcp_sandbox *sandbox, const char *name,
                                 struct error *err);
json_t *mcp_session_list_snapshots(struct mcp_session *session);

/* Fails if the session has no such snapshot. Sets `*baseline` to a new reference, or to NULL. */
int mcp_session_find_snapshot(struct mcp_session *session, const char *name,
                              struct baseline **baseline, struct error *err);
