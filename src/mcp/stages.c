#include "mcp/stages.h"

#include "base/lock.h"
#include "base/text.h"
#include "client/control_plane.h"

enum { SET_NAME_MAX = 24, STAGES_MAX = 32 };

/* With a dot, the stages of the set "a.b" would also be in the set "a". */
int stages_check_set(const char *set, struct error *err)
{
    if (!g_ascii_isalnum(set[0]) || strlen(set) > SET_NAME_MAX ||
        set[strspn(set, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-")])
        return error_set(err, ERROR_INVALID,
                         "--stages needs a name of 1 to %d letters, digits, '_' or '-' that starts "
                         "with a letter or digit, not '%.100s'",
                         SET_NAME_MAX, set);
    return 0;
}

static char *stored_name(const char *set, const char *name)
{
    return g_strconcat("mcp.", set, ".", name, NULL);
}

json_t *stages_find(struct client *client, const char *set, const char *name, struct error *err)
{
    g_autofree char *stored = stored_name(set, name);

    if (text_check_name("the stage's name", name, err) < 0)
        return NULL;

    json_t *description = client_snapshot_get(client, stored, err);
    if (!description && err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND, "there is no stage '%s'; see stage_list", name);
    return description;
}

static json_t *view_of(const char *name, const json_t *description)
{
    return json_pack("{s:s, s:O?, s:O?}", "name", name, "stored_as",
                     json_object_get(description, "name"), "created_at",
                     json_object_get(description, "created_at"));
}

/* Returns the views of the set's stages, by name. */
static json_t *list_stages(const struct invocation *invocation, struct error *err)
{
    g_autofree char *prefix = stored_name(invocation->settings->stages, "");
    const struct call call = { .method = "GET", .path = "/snapshots" };
    AUTO_JSON *all = NULL;
    const json_t *snapshot;
    size_t i;

    if (client_call(invocation->client, &call, &all, err) < 0)
        return NULL;

    json_t *views = json_array();
    json_array_foreach (all, i, snapshot) {
        const json_t *description = json_object_get(snapshot, "ramet");
        const char *name = json_get_text(description, "name");

        if (name && g_str_has_prefix(name, prefix) && !strchr(name, ':'))
            json_array_append_new(views, view_of(name + strlen(prefix), description));
    }
    return views;
}

static int check_room(const struct invocation *invocation, const char *name, struct error *err)
{
    AUTO_JSON *stages = list_stages(invocation, err);
    const json_t *stage;
    size_t i;

    json_array_foreach (stages, i, stage)
        if (strcmp(json_get_text(stage, "name"), name) == 0)
            return json_get_flag(invocation->arguments, "replace")
                       ? 0
                       : error_set(err, ERROR_CONFLICT,
                                   "a stage is already named '%s'; choose another name, or pass "
                                   "replace: true",
                                   name);
    if (json_array_size(stages) >= STAGES_MAX)
        return error_set(err, ERROR_LIMIT,
                         "there are %d stages, which is the limit; remove one with stage_remove",
                         STAGES_MAX);
    return stages ? 0 : -1;
}

json_t *tool_stage_save(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    const char *name = json_get_text(invocation->arguments, "name");
    g_autofree char *stored = stored_name(invocation->settings->stages, name);
    const struct snapshot_options options = { .disk_only = true,
                                              .replace =
                                                  json_get_flag(invocation->arguments, "replace") };

    if (!sandbox || text_check_name("the stage's name", name, err) < 0)
        return NULL;
    invocation_report(invocation, "storing the stage");

    LOCKED(&invocation->session->stages_lock);
    if (check_room(invocation, name, err) < 0)
        return NULL;
    /* The daemon would finish a cancelled stage, after the next call had counted the stages. */
    client_supervise(invocation->client, NULL, NULL);

    AUTO_JSON *created =
        client_snapshot_create(invocation->client, sandbox->target.id, stored, &options, err);
    return created ? view_of(name, created) : NULL;
}

json_t *tool_stage_list(struct invocation *invocation, struct error *err)
{
    json_t *stages = list_stages(invocation, err);

    return stages ? json_pack("{s:o}", "stages", stages) : NULL;
}

json_t *tool_stage_remove(struct invocation *invocation, struct error *err)
{
    const char *name = json_get_text(invocation->arguments, "name");
    AUTO_JSON *stage = stages_find(invocation->client, invocation->settings->stages, name, err);

    if (!stage ||
        client_delete(invocation->client, "/templates/", json_get_text(stage, "name"), err) < 0)
        return NULL;
    return json_pack("{s:s}", "removed", name);
}
