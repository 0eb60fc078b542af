/* The tools for sandboxes and snapshots. */
#include "client/sandboxes.h"
#include "mcp/command.h"
#include "mcp/tools.h"

enum { SHARED_MAX = 20 };

static json_t *request_for(const struct invocation *invocation, const char *snapshot)
{
    json_t *request = json_deep_copy(invocation->settings->request);
    json_t *own = json_object_get(request, "ramet");

    if (snapshot) {
        g_autofree char *stored = holdings_stored_name(invocation->holdings, snapshot);

        json_object_set_new(request, "templateID", json_string(stored));
        json_object_del(own, "boot_disk");
    }
    if (!json_get_flag(invocation->arguments, "network")) {
        json_object_set_new(request, "allow_internet_access", json_false());
        json_object_del(json_object_get(request, "network"), "allowOut");
        json_object_del(own, "brokers");
    }
    return request;
}

static void report_setup(void *invocation, const char *line)
{
    invocation_report(invocation, "setting up, which is done once: %s", line);
}

static json_t *start(struct invocation *invocation, struct client *owner, const json_t *request,
                     struct target *target, struct error *err)
{
    invocation_report(invocation, "starting a sandbox");

    json_t *sandbox = sandboxes_create(owner, request, NULL, NULL, target, err);
    if (sandbox || err->kind != ERROR_NOT_SET_UP)
        return sandbox;

    AUTO_JSON *done = client_job(invocation->client, "/ramet/v1/setup", json_object(), report_setup,
                                 invocation, err);
    return done ? sandboxes_create(owner, request, NULL, NULL, target, err) : NULL;
}

/* After a failure, closing the anchor removes what was begun. `notes` may be NULL. */
static struct holding *create(struct invocation *invocation, json_t *notes, struct error *err)
{
    const struct mcp_settings *settings = invocation->settings;
    const char *snapshot = json_get_text(invocation->arguments, "snapshot");
    struct project *project = invocation->holdings->project;
    AUTO(baseline_unrefp) struct baseline *baseline = NULL;
    AUTO(target_clear) struct target target = { 0 };

    if (snapshot && holdings_find_checkpoint(invocation->holdings, snapshot, &baseline, err) < 0)
        return NULL;

    AUTO_JSON *request = request_for(invocation, snapshot);
    AUTO(client_freep) struct client *owner = invocation_new_client(invocation, err);
    AUTO_JSON *sandbox = owner ? start(invocation, owner, request, &target, err) : NULL;
    if (!sandbox || (!snapshot && settings->prepare(settings->prepare_data, invocation->client,
                                                    &target, err) < 0))
        return NULL;
    if (!snapshot && project) {
        invocation_report(invocation, "copying the project to " WORKSPACE_PATH);
        if (!(baseline = baseline_copy_in(project, invocation->client, &target, err)))
            return NULL;
    }
    json_array_extend(notes, json_object_get(sandbox, "notes"));

    AUTO(anchor_unrefp) struct anchor *anchor = anchor_new(TAKE(owner));
    return holding_new(&target, anchor, baseline);
}

/* Those that have ended by themselves still count until we look. */
static int reserve(const struct invocation *invocation, int64_t count, struct error *err)
{
    if (holdings_reserve(invocation->holdings, count, err) == 0)
        return 0;
    json_decref(holdings_describe(invocation->holdings, invocation->client, err));
    return holdings_reserve(invocation->holdings, count, err);
}

json_t *tool_run(struct invocation *invocation, struct error *err)
{
    struct error ignored;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    AUTO(holding_unrefp) struct holding *holding = create(invocation, NULL, err);
    json_t *result = holding ? mcp_command_run(invocation, holding, err) : NULL;
    if (holding)
        sandboxes_remove(invocation->client, holding->target.id, &ignored);
    holdings_reserve(invocation->holdings, -1, &ignored);
    return result;
}

json_t *tool_create(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *notes = json_array();
    json_t *result = NULL;

    if (reserve(invocation, 1, err) < 0)
        return NULL;

    struct holding *holding = create(invocation, notes, err);
    if (holding) {
        result = json_pack("{s:s, s:s?, s:O}", "sandbox_id", holding->target.id, "workspace",
                           holding->baseline ? WORKSPACE_PATH : NULL, "notes", notes);
        holdings_put(invocation->holdings, holding, false);
    }
    holdings_reserve(invocation->holdings, -1, err);
    return result;
}

json_t *tool_exec(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);

    return holding ? mcp_command_run(invocation, holding, err) : NULL;
}

static json_t *list_shared(const json_t *child)
{
    const json_t *risks = json_object_get(json_object_get(child, "reseal"), "shared");
    json_t *lines = json_array();

    for (size_t i = 0; i < MIN(json_array_size(risks), SHARED_MAX); i++) {
        const json_t *risk = json_array_get(risks, i);

        json_array_append_new(
            lines, json_sprintf("%s (pid %ld), %s risk: %s", json_get_text(risk, "command"),
                                json_get_int(risk, "pid"), json_get_text(risk, "risk"),
                                json_get_text(risk, "what")));
    }
    if (json_array_size(risks) > SHARED_MAX)
        json_array_append_new(lines,
                              json_sprintf("and %zu more", json_array_size(risks) - SHARED_MAX));
    return lines;
}

static json_t *fork_children(struct invocation *invocation, const struct holding *parent,
                             int64_t count, struct error *err)
{
    const struct fork_options options = { .count = count,
                                          .ttl_ms = TTL_AS_PARENT,
                                          .allow_shared = invocation->settings->allow_shared,
                                          .bound = true };
    g_autofree struct target *targets = g_new0(struct target, (size_t)count);
    AUTO(client_freep) struct client *owner = invocation_new_client(invocation, err);
    AUTO_JSON *children =
        owner ? sandboxes_fork(owner, parent->target.id, &options, targets, err) : NULL;

    if (!children)
        return NULL;

    AUTO(anchor_unrefp) struct anchor *anchor = anchor_new(TAKE(owner));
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
        holdings_put(invocation->holdings, holding_new(&targets[i], anchor, parent->baseline),
                     false);
        target_clear(&targets[i]);
    }
    return result;
}

json_t *tool_fork(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *parent = invocation_sandbox(invocation, err);
    int64_t count = json_get_int(invocation->arguments, "count");

    if (!parent || reserve(invocation, count, err) < 0)
        return NULL;
    invocation_report(invocation, "forking");

    json_t *result = fork_children(invocation, parent, count, err);
    holdings_reserve(invocation->holdings, -count, err);
    return result;
}

json_t *tool_list(struct invocation *invocation, struct error *err)
{
    AUTO_JSON *sandboxes = holdings_describe(invocation->holdings, invocation->client, err);
    const json_t *sandbox;
    size_t i;

    if (!sandboxes)
        return NULL;

    json_t *views = json_array();
    json_array_foreach (sandboxes, i, sandbox)
        json_array_append_new(views, json_pack("{s:O, s:O, s:O, s:O}", "sandbox_id",
                                               json_object_get(sandbox, "id"), "parent",
                                               json_object_get(sandbox, "parent"), "state",
                                               json_object_get(sandbox, "state"), "created_at",
                                               json_object_get(sandbox, "created_at")));
    return json_pack("{s:o}", "sandboxes", views);
}

json_t *tool_remove(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);

    if (!holding || (sandboxes_remove(invocation->client, holding->target.id, err) < 0 &&
                     err->kind != ERROR_NOT_FOUND))
        return NULL;
    holdings_forget(invocation->holdings, holding->target.id);
    return json_pack("{s:s}", "removed", holding->target.id);
}

json_t *tool_snapshot_create(struct invocation *invocation, struct error *err)
{
    AUTO(holding_unrefp) struct holding *holding = invocation_sandbox(invocation, err);

    if (!holding)
        return NULL;
    invocation_report(invocation, "storing the snapshot");
    return holdings_checkpoint(invocation->holdings, invocation->client, holding,
                               json_get_text(invocation->arguments, "name"), err);
}

json_t *tool_snapshot_list(struct invocation *invocation, struct error *err)
{
    (void)err;
    return json_pack("{s:o}", "snapshots", holdings_list_checkpoints(invocation->holdings));
}
