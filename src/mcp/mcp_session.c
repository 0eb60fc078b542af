#include "mcp/mcp_session.h"

#include "base/lock.h"
#include "base/text.h"
#include "client/control_plane.h"

enum { SNAPSHOTS_MAX = 64 };

struct mcp_snapshot {
    json_t *view;
    struct baseline *baseline;
};

struct owner_conn *owner_conn_new(struct client *client)
{
    struct owner_conn *conn = g_atomic_rc_box_new(struct owner_conn);

    client_supervise(client, NULL, NULL);
    conn->client = client;
    return conn;
}

static void owner_conn_clear(void *data)
{
    client_free(((struct owner_conn *)data)->client);
}

void owner_conn_unref(struct owner_conn *conn)
{
    g_atomic_rc_box_release_full(conn, owner_conn_clear);
}

struct mcp_sandbox *mcp_sandbox_new(const struct target *target, struct owner_conn *conn,
                                    struct baseline *baseline)
{
    struct mcp_sandbox *sandbox = g_atomic_rc_box_new(struct mcp_sandbox);

    *sandbox = (struct mcp_sandbox){
        .target = { .id = g_strdup(target->id), .token = g_strdup(target->token) },
        .conn = g_atomic_rc_box_acquire(conn),
        .busy = PTHREAD_MUTEX_INITIALIZER,
        .baseline = baseline_ref(baseline),
    };
    return sandbox;
}

static void mcp_sandbox_clear(void *data)
{
    struct mcp_sandbox *sandbox = data;

    target_clear(&sandbox->target);
    owner_conn_unref(sandbox->conn);
    baseline_unrefp(&sandbox->baseline);
}

void mcp_sandbox_unref(struct mcp_sandbox *sandbox)
{
    g_atomic_rc_box_release_full(sandbox, mcp_sandbox_clear);
}

void mcp_sandbox_unlock(struct mcp_sandbox *sandbox)
{
    pthread_mutex_unlock(&sandbox->busy);
    mcp_sandbox_unref(sandbox);
}

void mcp_sandbox_set_baseline(struct mcp_sandbox *sandbox, struct baseline *baseline)
{
    baseline_unrefp(&sandbox->baseline);
    sandbox->baseline = baseline;
}

static void drop_sandbox(void *sandbox)
{
    mcp_sandbox_unref(sandbox);
}

static void snapshot_free(void *data)
{
    struct mcp_snapshot *snapshot = data;

    json_decref(snapshot->view);
    baseline_unrefp(&snapshot->baseline);
    g_free(snapshot);
}

int mcp_session_init(struct mcp_session *session, const struct mcp_settings *settings,
                     struct error *err)
{
    g_autofree char *random = text_random_hex(4);

    *session = (struct mcp_session){
        .settings = settings,
        .mark = g_strconcat("mcp-", random, NULL),
        .sandboxes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, drop_sandbox),
        .snapshots = g_ptr_array_new_with_free_func(snapshot_free),
    };
    json_object_set_new(json_object_get(settings->request, "metadata"), "ramet.mcp",
                        json_string(session->mark));
    return settings->workspace && !(session->project = project_open(settings->workspace, err)) ? -1
                                                                                               : 0;
}

/* Snapshots go first. If an impatient client kills us, the daemon still removes the sandboxes. */
static void remove_all(const struct mcp_session *session, struct client *client)
{
    g_autoptr(GList) ids = g_hash_table_get_keys(session->sandboxes);
    struct error ignored;

    for (guint i = 0; !session->settings->keep_snapshots && i < session->snapshots->len; i++) {
        const struct mcp_snapshot *snapshot = session->snapshots->pdata[i];
        g_autofree char *name =
            mcp_session_stored_name(session, json_get_text(snapshot->view, "name"));

        client_delete(client, "/templates/", name, &ignored);
    }
    for (const GList *id = ids; id; id = id->next)
        client_sandbox_remove(client, id->data, &ignored);
}

void mcp_session_clear(struct mcp_session *session)
{
    struct error ignored;
    AUTO(client_freep) struct client *client = client_new(session->snapshots->len > 0, &ignored);

    if (client)
        remove_all(session, client);
    g_hash_table_unref(session->sandboxes);
    g_ptr_array_unref(session->snapshots);
    g_clear_pointer(&session->project, project_free);
    json_decref(session->base);
    g_free(session->mark);
}

int mcp_session_reserve(struct mcp_session *session, int64_t count, struct error *err)
{
    LOCKED(&session->lock);
    int64_t used = session->reserved + g_hash_table_size(session->sandboxes);

    if (count > 0 && used + count > session->settings->max_sandboxes)
        return error_set(err, ERROR_LIMIT,
                         "this session has %ld sandboxes, and %ld more would pass its limit of "
                         "%ld; remove some with sandbox_remove",
                         used, count, session->settings->max_sandboxes);
    session->reserved += count;
    return 0;
}

void mcp_session_put(struct mcp_session *session, struct mcp_sandbox *sandbox)
{
    LOCKED(&session->lock);
    g_hash_table_replace(session->sandboxes, sandbox->target.id, sandbox);
}

struct mcp_sandbox *mcp_session_find(struct mcp_session *session, const char *id, struct error *err)
{
    LOCKED(&session->lock);
    struct mcp_sandbox *sandbox = g_hash_table_lookup(session->sandboxes, id);

    if (sandbox)
        return g_atomic_rc_box_acquire(sandbox);
    error_set(err, ERROR_NOT_FOUND, "this session has no sandbox '%.100s'; see sandbox_list", id);
    return NULL;
}

void mcp_session_forget(struct mcp_session *session, const char *id)
{
    LOCKED(&session->lock);
    g_hash_table_remove(session->sandboxes, id);
}

static json_t *copy_ids(struct mcp_session *session)
{
    LOCKED(&session->lock);
    g_autoptr(GList) keys = g_hash_table_get_keys(session->sandboxes);
    json_t *ids = json_object();

    for (const GList *key = keys; key; key = key->next)
        json_object_set_new(ids, key->data, json_true());
    return ids;
}

json_t *mcp_session_describe(struct mcp_session *session, struct client *client, struct error *err)
{
    g_autofree char *label = g_strconcat("ramet.mcp=", session->mark, NULL);
    AUTO_JSON *unseen = copy_ids(session);
    AUTO_JSON *listed = client_sandbox_list(client, (const char *[]){ label, NULL }, err);
    json_t *description;
    const char *id;
    size_t i;

    if (!listed)
        return NULL;

    json_t *ours = json_array();
    json_array_foreach (listed, i, description)
        if (json_object_del(unseen, json_get_text(description, "id")) == 0)
            json_array_append(ours, description);
    json_object_foreach (unseen, id, description)
        mcp_session_forget(session, id);
    return ours;
}

json_t *mcp_session_base(struct mcp_session *session, struct client *client, struct error *err)
{
    json_t *now =
        client_snapshot_get(client, json_get_text(session->settings->request, "templateID"), err);

    if (!now && err->kind != ERROR_NOT_FOUND)
        return NULL;

    LOCKED(&session->lock);
    if (now) {
        json_decref(session->base);
        session->base = now;
    }
    return session->base ? json_deep_copy(session->base) : json_object();
}

char *mcp_session_stored_name(const struct mcp_session *session, const char *name)
{
    return g_strconcat(session->mark, ".", name, NULL);
}

/* The caller holds the lock. */
static const struct mcp_snapshot *find_snapshot(const struct mcp_session *session, const char *name)
{
    for (guint i = 0; i < session->snapshots->len; i++) {
        const struct mcp_snapshot *snapshot = session->snapshots->pdata[i];

        if (strcmp(json_get_text(snapshot->view, "name"), name) == 0)
            return snapshot;
    }
    return NULL;
}

static int check_new_snapshot(struct mcp_session *session, const char *name, struct error *err)
{
    LOCKED(&session->lock);
    if (find_snapshot(session, name))
        return error_set(err, ERROR_CONFLICT,
                         "a snapshot is already named '%s'; choose another name", name);
    if (session->snapshots->len >= SNAPSHOTS_MAX)
        return error_set(err, ERROR_LIMIT, "this session has %d snapshots, which is its limit",
                         SNAPSHOTS_MAX);
    return text_check_name("the name", name, err);
}

json_t *mcp_session_add_snapshot(struct mcp_session *session, struct client *client,
                                 const struct mcp_sandbox *sandbox, const char *name,
                                 struct error *err)
{
    const struct snapshot_options options = { .allow_shared = session->settings->allow_shared };
    g_autofree char *stored = mcp_session_stored_name(session, name);

    if (check_new_snapshot(session, name, err) < 0)
        return NULL;
    /*
     * This call ignores cancellation: the daemon would finish the snapshot, and nobody would remove
     * it.
     */
    client_supervise(client, NULL, NULL);

    AUTO_JSON *created = client_snapshot_create(client, sandbox->target.id, stored, &options, err);
    if (!created)
        return NULL;

    struct mcp_snapshot *snapshot = g_new(struct mcp_snapshot, 1);
    *snapshot = (struct mcp_snapshot){
        .view = json_pack("{s:s, s:s, s:O?}", "name", name, "sandbox_id", sandbox->target.id,
                          "created_at", json_object_get(created, "created_at")),
        .baseline = baseline_ref(sandbox->baseline),
    };

    LOCKED(&session->lock);
    g_ptr_array_add(session->snapshots, snapshot);
    return json_incref(snapshot->view);
}

json_t *mcp_session_list_snapshots(struct mcp_session *session)
{
    LOCKED(&session->lock);
    json_t *views = json_array();

    for (guint i = 0; i < session->snapshots->len; i++)
        json_array_append(views, ((struct mcp_snapshot *)session->snapshots->pdata[i])->view);
    return views;
}

int mcp_session_find_snapshot(struct mcp_session *session, const char *name,
                              struct baseline **baseline, struct error *err)
{
    LOCKED(&session->lock);
    const struct mcp_snapshot *snapshot = find_snapshot(session, name);

    if (!snapshot)
        return error_set(err, ERROR_NOT_FOUND,
                         "this session has no snapshot '%.100s'; see snapshot_list", name);
    *baseline = baseline_ref(snapshot->baseline);
    return 0;
}
