#include "mcp/tools_workspace.h"

#include "mcp/workspace/apply.h"
#include "mcp/workspace/history.h"
#include "mcp/workspace/sync.h"

static int find_changes(struct invocation *invocation, const struct mcp_sandbox *sandbox,
                        struct changes *out, struct error *err)
{
    if (!sandbox->baseline)
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this server has no workspace; the user can start it with --workspace DIR");
    invocation_report(invocation, "looking for changes");
    return changes_find(invocation->session->project, sandbox->baseline, invocation->client,
                        &sandbox->target, json_object_get(invocation->arguments, "paths"), out,
                        err);
}

/* Takes ownership of `items`, and returns it cut to the items that fit in `most` bytes. */
static json_t *cap_list(json_t *items, size_t most, bool *truncated)
{
    size_t count = 0;

    for (size_t used = 0; count < json_array_size(items); count++)
        if ((used += json_dumpb(json_array_get(items, count), NULL, 0, JSON_COMPACT)) > most)
            break;
    *truncated = *truncated || count < json_array_size(items);
    while (json_array_size(items) > count)
        json_array_remove(items, json_array_size(items) - 1);
    return items;
}

/* Takes ownership of `changes`. */
static json_t *summarise(const char *key, json_t *changes, json_t *skipped, size_t most,
                         bool truncated)
{
    json_t *listed = cap_list(changes, most, &truncated);
    json_t *left_out = cap_list(json_copy(skipped), most, &truncated);

    return json_pack("{s:o, s:o, s:b}", key, listed, "skipped", left_out, "truncated", truncated);
}

json_t *tool_workspace_diff(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };
    size_t most = invocation->settings->max_output_bytes;
    bool truncated = false;

    if (!sandbox || find_changes(invocation, sandbox, &changes, err) < 0)
        return NULL;

    g_autofree char *diff = diff_render(&changes, most, &truncated, err);
    json_t *result =
        diff ? summarise("changes", changes_describe(&changes), changes.skipped, most, truncated)
             : NULL;
    json_object_set_new(result, "diff", json_text(diff));
    return result;
}

json_t *tool_workspace_apply(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);
    AUTO(changes_clear) struct changes changes = { 0 };

    if (!sandbox || find_changes(invocation, sandbox, &changes, err) < 0)
        return NULL;
    if (invocation->cancelled) {
        error_set(err, ERROR_CANCELLED, "it was cancelled");
        return NULL;
    }
    if (apply_changes(invocation->session->project, &changes, err) < 0)
        return NULL;
    mcp_sandbox_set_baseline(sandbox, changes_onto(&changes, sandbox->baseline));
    return summarise("applied", changes_describe(&changes), changes.skipped,
                     invocation->settings->max_output_bytes, false);
}

json_t *tool_workspace_sync(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unlockp)
    struct mcp_sandbox *sandbox = invocation_lock_sandbox(invocation, err);
    AUTO(synced_clear) struct synced synced = { 0 };
    AUTO_JSON *notes = json_array();

    if (!sandbox)
        return NULL;
    invocation_report(invocation, "bringing in the project's changes");

    const struct sync_request request = {
        .project = invocation->session->project,
        .baseline = sandbox->baseline,
        .client = invocation->client,
        .target = &sandbox->target,
        .only = json_object_get(invocation->arguments, "paths"),
        .overwrite = json_get_flag(invocation->arguments, "overwrite"),
    };
    if (sync_changes(&request, &synced, err) < 0 ||
        history_add(invocation->client, &sandbox->target, synced.paths, notes, err) < 0)
        return NULL;
    mcp_sandbox_set_baseline(sandbox, TAKE(synced.baseline));

    json_t *result = summarise("synced", json_copy(synced.changes), synced.skipped,
                               invocation->settings->max_output_bytes, false);
    json_object_set(result, "notes", notes);
    return result;
}
