#include "mcp/tools_sandbox.h"

#include "client/control_plane.h"
#include "mcp/narrowing.h"
#include "mcp/shell_command.h"
#include "mcp/stages.h"
#include "mcp/workspace/history.h"
#include "mcp/workspace/sync.h"

enum { SHARED_MAX = 20 };

static void report_setup(void *invocation, const char *line)
{
    invocation_report(invocation, "setting up, which is done once: %s", line);
}

static json_t *start(struct invocation *invocation, struct client *owner, const json_t *request,
                     struct target *target, struct error *err)
{
    invocation_report(invocation, "starting a sandbox");

    json_t *description = client_sandbox_create(owner, request, NULL, NULL, target, err);
    if (description || err->kind != ERROR_NOT_SET_UP)
        return description;

    AUTO_JSON *done = client_job(invocation->client, "/ramet/v1/setup", json_object(), report_setup,
                                 invocation, err);
    return done ? client_sandbox_create(owner, request, NULL, NULL, target, err) : NULL;
}

/*
 * Sets `*source` to the description of the snapshot or the stage that the arguments name, if they
 * name one, and `*baseline` to a snapshot's baseline.
 */
static int find_source(struct invocation *invocation, json_t **source, struct baseline **baseline,
                       struct error *err)
{
    const char *snapshot = json_get_text(invocation->arguments, "snapshot");
    const char *stage = json_get_text(invocation->arguments, "stage");

    if (snapshot && stage)
        return error_set(err, ERROR_INVALID, "give either snapshot or stage");
    if (snapshot && mcp_session_find_snapshot(invocation->session, snapshot, baseline, err) < 0)
        return -1;
    if (snapshot) {
        g_autofree char *stored = mcp_session_stored_name(invocation->session, snapshot);

        *source = client_snapshot_get(invocation->client, stored, err);
    } else if (stage) {
        *source = stages_find(invocation->client, invocation->settings->stages, stage, err);
    }
    return (snapshot || stage) && !*source ? -1 : 0;
}

/* A stage may have an older copy of the project, and what was built from that. */
static struct baseline *copy_project(struct invocation *invocation, const struct target *target,
                                     json_t *notes, struct error *err)
{
    struct project *project = invocation->session->project;
    bool is_stage = json_object_get(invocation->arguments, "stage");

    invocation_report(invocation, "copying the project to " WORKSPACE_PATH);
    if (is_stage && sync_remove_leftovers(project, invocation->client, target, err) < 0)
        return NULL;

    AUTO(baseline_unrefp)
    struct baseline *baseline =
        baseline_copy_in(project, NULL, is_stage, invocation->client, target, err);
    if (baseline && !invocation->settings->no_git &&
        history_begin(invocation->client, target, baseline, notes, err) < 0)
        return NULL;
    return TAKE(baseline);
}

/*
 * Creates and prepares a sandbox. On failure the owner connection closes, which makes the daemon
 * remove the sandbox. `notes` may be NULL.
 */
static struct mcp_sandbox *create(struct invocation *invocation, json_t *notes, struct error *err)
{
    const struct mcp_settings *settings = invocation->settings;
    AUTO(baseline_unrefp) struct baseline *baseline = NULL;
    AUTO_JSON *request = NULL;
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *source = NULL;

    if (find_source(invocation, &source, &baseline, err) < 0 ||
        !(request = narrowing_request(invocation, source, err)))
        return NULL;

    AUTO(client_freep) struct client *owner = invocation_new_client(invocation, err);
    AUTO_JSON *description = owner ? start(invocation, owner, request, &target, err) : NULL;
    if (!description || (!source && settings->prepare(settings->prepare_data, invocation->client,
                                                      &target, err) < 0))
        return NULL;
    json_array_extend(notes, json_object_get(description, "notes"));
    if (!baseline && invocation->session->project &&
        !(baseline = copy_project(invocation, &target, notes, err)))
        return NULL;

    AUTO(owner_conn_unrefp) struct owner_conn *conn = owner_conn_new(TAKE(owner));
    return mcp_sandbox_new(&target, conn, baseline);
}

/* Sandboxes that ended by themselves count until a listing finds them gone, so list and retry. */
static int reserve(const struct invocation *invocation, int64_t count, struct error *err)
{
    if (mcp_session_reserve(invocation->session, count, err) == 0)
        return 0;
    json_decref(mcp_session_describe(invocation->session, invocation->client, err));
    return mcp_session_reserve(invocation->session, count, err);
}

json_t *tool_run(struct invocation *invocation, struct error *err)
{
    struct error ignored;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = create(invocation, NULL, err);
    json_t *result = sandbox ? shell_command_run(invocation, sandbox, err) : NULL;
    if (sandbox)
        client_sandbox_remove(invocation->client, sandbox->target.id, &ignored);
    mcp_session_reserve(invocation->session, -1, &ignored);
    return result;
}

json_t *tool_create(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *notes = json_array();
    json_t *result = NULL;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    struct mcp_sandbox *sandbox = create(invocation, notes, err);
    if (sandbox) {
        result = json_pack("{s:s, s:s?, s:O}", "sandbox_id", sandbox->target.id, "workspace",
                           sandbox->baseline ? WORKSPACE_PATH : NULL, "notes", notes);
        mcp_session_put(invocation->session, sandbox);
    }
    mcp_session_reserve(invocation->session, -1, err);
    return result;
}

json_t *tool_exec(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);

    return sandbox ? shell_command_run(invocation, sandbox, err) : NULL;
}

/*
 * The report names every process. Those in which nothing was found, or in which all was renewed,
 * are left out.
 */
static json_t *list_shared(const json_t *description)
{
    static const char *const real[] = { "cryptographic", "suspected", "repeats", NULL };
    json_t *lines = json_array();
    const json_t *entry;
    size_t count = 0;
    size_t i;

    json_array_foreach (json_object_get(json_object_get(description, "reseal"), "shared"), i,
                        entry) {
        const char *risk = json_get_text(entry, "risk");

        if (risk && g_strv_contains(real, risk) && count++ < SHARED_MAX)
            json_array_append_new(lines, json_sprintf("%s (pid %ld), %s risk: %s",
                                                      json_get_text(entry, "command"),
                                                      json_get_int(entry, "pid"), risk,
                                                      json_get_text(entry, "what")));
    }
    if (count > SHARED_MAX)
        json_array_append_new(lines, json_sprintf("and %zu more", count - SHARED_MAX));
    return lines;
}

static json_t *fork_children(struct invocation *invocation, const struct mcp_sandbox *parent,
                             int64_t count, struct error *err)
{
    const struct fork_options options = { .count = count,
                                          .ttl_ms = TTL_AS_PARENT,
                                          .allow_shared = invocation->settings->allow_shared,
                                          .ephemeral = true };
    g_autofree struct target *targets = g_new0(struct target, (size_t)count);
    AUTO(client_freep) struct client *owner = invocation_new_client(invocation, err);
    AUTO_JSON *children =
        owner ? client_sandbox_fork(owner, parent->target.id, &options, targets, err) : NULL;

    if (!children)
        return NULL;

    AUTO(owner_conn_unrefp) struct owner_conn *conn = owner_conn_new(TAKE(owner));
    json_t *result = json_pack("{s:[], s:[], s:[]}", "sandbox_ids", "failures", "shared");
    for (size_t i = 0; i < (size_t)count; i++) {
        const json_t *child = json_array_get(children, i);

        if (!targets[i].id) {
            json_array_append(json_object_get(result, "failures"),
                              json_object_get(json_object_get(child, "error"), "message"));
            continue;
        }
        json_array_append_new(json_object_get(result, "sandbox_ids"), json_string(targets[i].id));
        json_object_set_new(result, "shared", list_shared(child));
        mcp_session_put(invocation->session, mcp_sandbox_new(&targets[i], conn, parent->baseline));
        target_clear(&targets[i]);
    }
    return result;
}

json_t *tool_fork(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp) struct mcp_sandbox *parent = invocation_lock_sandbox(invocation, err);
    int64_t count = json_get_int(invocation->arguments, "count");

    if (!parent || reserve(invocation, count, err) < 0)
        return NULL;
    invocation_report(invocation, "forking");

    json_t *result = fork_children(invocation, parent, count, err);
    mcp_session_reserve(invocation->session, -count, err);
    return result;
}

json_t *tool_rollback(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);
    const char *snapshot = json_get_text(invocation->arguments, "snapshot");
    g_autofree char *stored = mcp_session_stored_name(invocation->session, snapshot);
    AUTO(baseline_unrefp) struct baseline *baseline = NULL;

    if (!sandbox || mcp_session_find_snapshot(invocation->session, snapshot, &baseline, err) < 0)
        return NULL;
    invocation_report(invocation, "rolling back");
    /* The daemon would finish a cancelled rollback, and the files would not match the baseline. */
    client_supervise(invocation->client, NULL, NULL);

    AUTO_JSON *description =
        client_sandbox_rollback(invocation->client, sandbox->target.id, stored, err);
    if (!description)
        return NULL;
    mcp_sandbox_set_baseline(sandbox, TAKE(baseline));
    return json_pack("{s:s, s:o}", "sandbox_id", sandbox->target.id, "shared",
                     list_shared(description));
}

json_t *tool_list(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *sandboxes = mcp_session_describe(invocation->session, invocation->client, err);
    const json_t *description;
    size_t i;

    if (!sandboxes)
        return NULL;

    json_t *views = json_array();
    json_array_foreach (sandboxes, i, description)
        json_array_append_new(views, json_pack("{s:O, s:O, s:O, s:O}", "sandbox_id",
                                               json_object_get(description, "id"), "parent",
                                               json_object_get(description, "parent"), "state",
                                               json_object_get(description, "state"), "created_at",
                                               json_object_get(description, "created_at")));
    return json_pack("{s:o}", "sandboxes", views);
}

json_t *tool_remove(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);

    if (!sandbox || (client_sandbox_remove(invocation->client, sandbox->target.id, err) < 0 &&
                     err->kind != ERROR_NOT_FOUND))
        return NULL;
    mcp_session_forget(invocation->session, sandbox->target.id);
    return json_pack("{s:s}", "removed", sandbox->target.id);
}

/* The daemon chooses the host's port, so that a model cannot take the port of a program of the
 * user's. */
json_t *tool_port(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    json_int_t port = json_get_int(invocation->arguments, "port");
    bool closes = json_get_flag(invocation->arguments, "close");
    AUTO_JSON *forward = NULL;

    if (!sandbox)
        return NULL;

    g_autofree char *suffix = g_strdup_printf(closes ? "/ports?port=%lld" : "/ports", port);
    g_autofree char *path = client_path("/ramet/v1/sandboxes/", sandbox->target.id, suffix);
    AUTO_JSON *body = closes ? NULL : json_pack("{s:I}", "port", port);
    const struct call call = { .method = closes ? "DELETE" : "POST", .path = path, .body = body };
    if (client_call(invocation->client, &call, &forward, err) < 0)
        return NULL;
    return json_pack("{s:I, s:s?}", "port", port, "address", json_get_text(forward, "address"));
}

json_t *tool_snapshot_create(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);

    if (!sandbox)
        return NULL;
    invocation_report(invocation, "storing the snapshot");
    return mcp_session_add_snapshot(invocation->session, invocation->client, sandbox,
                                    json_get_text(invocation->arguments, "name"), err);
}

json_t *tool_snapshot_list(struct invocation *invocation, struct error *err)
{
    (void)err;
    return json_pack("{s:o}", "snapshots", mcp_session_list_snapshots(invocation->session));
}
