#include "mcp/holdings.h"

#include "base/lock.h"
#include "base/text.h"
#include "client/sandboxes.h"
#include "client/snapshots.h"

enum { CHECKPOINTS_MAX = 64 };

struct checkpoint {
    json_t *view;
    struct baseline *baseline;
};

struct anchor *anchor_new(struct client *client)
{
    struct anchor *anchor = g_atomic_rc_box_new(struct anchor);

    client_supervise(client, NULL, NULL);
    anchor->client = client;
    return anchor;
}

static void anchor_clear(void *data)
{
    client_free(((struct anchor *)data)->client);
}

void anchor_unref(struct anchor *anchor)
{
    g_atomic_rc_box_release_full(anchor, anchor_clear);
}

struct holding *holding_new(const struct target *target, struct anchor *anchor,
                            struct baseline *baseline)
{
    struct holding *holding = g_atomic_rc_box_new(struct holding);

    *holding = (struct holding){
        .target = { .id = g_strdup(target->id), .token = g_strdup(target->token) },
        .anchor = g_atomic_rc_box_acquire(anchor),
        .baseline = baseline_ref(baseline),
    };
    return holding;
}

static void holding_clear(void *data)
{
    struct holding *holding = data;

    target_clear(&holding->target);
    anchor_unref(holding->anchor);
    baseline_unrefp(&holding->baseline);
}

void holding_unref(struct holding *holding)
{
    g_atomic_rc_box_release_full(holding, holding_clear);
}

static void drop_holding(void *holding)
{
    holding_unref(holding);
}

static void checkpoint_free(void *data)
{
    struct checkpoint *checkpoint = data;

    json_decref(checkpoint->view);
    baseline_unrefp(&checkpoint->baseline);
    g_free(checkpoint);
}

int holdings_init(struct holdings *holdings, const struct mcp_settings *settings, struct error *err)
{
    g_autofree char *random = text_random_hex(4);

    *holdings = (struct holdings){
        .settings = settings,
        .mark = g_strconcat("mcp-", random, NULL),
        .sandboxes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, drop_holding),
        .checkpoints = g_ptr_array_new_with_free_func(checkpoint_free),
    };
    json_object_set_new(json_object_get(settings->request, "metadata"), "ramet.mcp",
                        json_string(holdings->mark));
    return settings->workspace && !(holdings->project = project_open(settings->workspace, err)) ? -1
                                                                                                : 0;
}

/* Snapshots first, since an impatient client may kill us, and the sandboxes go even then. */
static void remove_all(const struct holdings *holdings, struct client *client)
{
    g_autoptr(GList) ids = g_hash_table_get_keys(holdings->sandboxes);
    struct error ignored;

    for (guint i = 0; !holdings->settings->keep_snapshots && i < holdings->checkpoints->len; i++) {
        const struct checkpoint *checkpoint = holdings->checkpoints->pdata[i];
        g_autofree char *name =
            holdings_stored_name(holdings, json_get_text(checkpoint->view, "name"));

        client_delete(client, "/templates/", name, &ignored);
    }
    for (const GList *id = ids; id; id = id->next)
        sandboxes_remove(client, id->data, &ignored);
}

void holdings_clear(struct holdings *holdings)
{
    struct error ignored;
    AUTO(client_freep) struct client *client = client_new(holdings->checkpoints->len > 0, &ignored);

    if (client)
        remove_all(holdings, client);
    g_hash_table_unref(holdings->sandboxes);
    g_ptr_array_unref(holdings->checkpoints);
    g_clear_pointer(&holdings->project, project_free);
    g_free(holdings->mark);
}

int holdings_reserve(struct holdings *holdings, int64_t count, struct error *err)
{
    LOCKED(&holdings->lock);
    int64_t used = holdings->reserved + g_hash_table_size(holdings->sandboxes);

    if (count > 0 && used + count > holdings->settings->max_sandboxes)
        return error_set(err, ERROR_LIMIT,
                         "this session has %ld sandboxes, and %ld more would pass its limit of "
                         "%ld; remove some with sandbox_remove",
                         used, count, holdings->settings->max_sandboxes);
    holdings->reserved += count;
    return 0;
}

void holdings_put(struct holdings *holdings, struct holding *holding, bool replace)
{
    LOCKED(&holdings->lock);
    if (replace && !g_hash_table_contains(holdings->sandboxes, holding->target.id))
        holding_unref(holding);
    else
        g_hash_table_replace(holdings->sandboxes, holding->target.id, holding);
}

struct holding *holdings_find(struct holdings *holdings, const char *id, struct error *err)
{
    LOCKED(&holdings->lock);
    struct holding *holding = g_hash_table_lookup(holdings->sandboxes, id);

    if (holding)
        return g_atomic_rc_box_acquire(holding);
    error_set(err, ERROR_NOT_FOUND, "this session has no sandbox '%.100s'; see sandbox_list", id);
    return NULL;
}

void holdings_forget(struct holdings *holdings, const char *id)
{
    LOCKED(&holdings->lock);
    g_hash_table_remove(holdings->sandboxes, id);
}

static json_t *copy_ids(struct holdings *holdings)
{
    LOCKED(&holdings->lock);
    g_autoptr(GList) keys = g_hash_table_get_keys(holdings->sandboxes);
    json_t *ids = json_object();

    for (const GList *key = keys; key; key = key->next)
        json_object_set_new(ids, key->data, json_true());
    return ids;
}

json_t *holdings_describe(struct holdings *holdings, struct client *client, struct error *err)
{
    g_autofree char *label = g_strconcat("ramet.mcp=", holdings->mark, NULL);
    AUTO_JSON *unseen = copy_ids(holdings);
    AUTO_JSON *listed = sandboxes_list(client, (const char *[]){ label, NULL }, err);
    json_t *sandbox;
    const char *id;
    size_t i;

    if (!listed)
        return NULL;

    json_t *ours = json_array();
    json_array_foreach (listed, i, sandbox)
        if (json_object_del(unseen, json_get_text(sandbox, "id")) == 0)
            json_array_append(ours, sandbox);
    json_object_foreach (unseen, id, sandbox)
        holdings_forget(holdings, id);
    return ours;
}

char *holdings_stored_name(const struct holdings *holdings, const char *name)
{
    return g_strconcat(holdings->mark, ".", name, NULL);
}

/* The caller holds the lock. */
static const struct checkpoint *find_checkpoint(const struct holdings *holdings, const char *name)
{
    for (guint i = 0; i < holdings->checkpoints->len; i++) {
        const struct checkpoint *checkpoint = holdings->checkpoints->pdata[i];

        if (strcmp(json_get_text(checkpoint->view, "name"), name) == 0)
            return checkpoint;
    }
    return NULL;
}

static int check_new_checkpoint(struct holdings *holdings, const char *name, struct error *err)
{
    LOCKED(&holdings->lock);
    if (find_checkpoint(holdings, name))
        return error_set(err, ERROR_CONFLICT,
                         "a snapshot is already named '%s'; choose another name", name);
    if (holdings->checkpoints->len >= CHECKPOINTS_MAX)
        return error_set(err, ERROR_LIMIT, "this session has %d snapshots, which is its limit",
                         CHECKPOINTS_MAX);
    return text_check_name("the name", name, err);
}

json_t *holdings_checkpoint(struct holdings *holdings, struct client *client,
                            const struct holding *holding, const char *name, struct error *err)
{
    const struct snapshot_options options = { .allow_shared = holdings->settings->allow_shared };
    g_autofree char *stored = holdings_stored_name(holdings, name);

    if (check_new_checkpoint(holdings, name, err) < 0)
        return NULL;
    /* The daemon would finish one that we gave up on, and nobody would remove it. */
    client_supervise(client, NULL, NULL);

    AUTO_JSON *snapshot = snapshot_client_create(client, holding->target.id, stored, &options, err);
    if (!snapshot)
        return NULL;

    struct checkpoint *checkpoint = g_new(struct checkpoint, 1);
    *checkpoint = (struct checkpoint){
        .view = json_pack("{s:s, s:s, s:O?}", "name", name, "sandbox_id", holding->target.id,
                          "created_at", json_object_get(snapshot, "created_at")),
        .baseline = baseline_ref(holding->baseline),
    };

    LOCKED(&holdings->lock);
    g_ptr_array_add(holdings->checkpoints, checkpoint);
    return json_incref(checkpoint->view);
}

json_t *holdings_list_checkpoints(struct holdings *holdings)
{
    LOCKED(&holdings->lock);
    json_t *views = json_array();

    for (guint i = 0; i < holdings->checkpoints->len; i++)
        json_array_append(views, ((struct checkpoint *)holdings->checkpoints->pdata[i])->view);
    return views;
}

int holdings_find_checkpoint(struct holdings *holdings, const char *name,
                             struct baseline **baseline, struct error *err)
{
    LOCKED(&holdings->lock);
    const struct checkpoint *checkpoint = find_checkpoint(holdings, name);

    if (!checkpoint)
        return error_set(err, ERROR_NOT_FOUND,
                         "this session has no snapshot '%.100s'; see snapshot_list", name);
    *baseline = baseline_ref(checkpoint->baseline);
    return 0;
}
