#include "api/handlers/tree.h"

#include "api/handlers/handlers.h"
#include "api/handlers/listing.h"
#include "artifacts/visibility.h"
#include "base/tenant.h"
#include "history/query.h"
#include "sandbox/recording.h"
#include "sandbox/stats.h"

enum { ENDED_USUAL = 5000, ENDED_MAX = 100000 };

/* The errors may name other nodes and the bucket, which only the administrator hears of. */
json_t *tree_catch_up(const struct request *request, const char *reference)
{
    struct history *history = request->artifacts->history;
    struct history_share *share = history->share;
    struct error errors[3];
    const bool failed[] = {
        history_require(history, &errors[0]) < 0 || history_flush(history, &errors[0]) < 0,
        share && share->gather(share, reference, &errors[1]) < 0,
        share && share->refresh(share, &errors[2]) < 0,
    };

    for (size_t i = 0; i < COUNT_OF(failed); i++)
        if (failed[i])
            return json_text(request->key ? "the latest steps may be missing" : errors[i].message);
    return json_null();
}

static json_t *snapshot_id(const json_t *object)
{
    return json_sprintf("snapshot-%.20s", json_get_text(object, "manifest"));
}

static json_t *time_of(const json_t *summary, const char *key)
{
    g_autofree char *text =
        json_get_int(summary, key) ? text_timestamp(json_get_int(summary, key)) : NULL;

    return json_text(text);
}

json_t *tree_node(const json_t *summary)
{
    static const char *const same[] = { "id",  "name", "state", "reason",       "from", "labels",
                                        "key", "node", "cpus",  "memory_bytes", "cost", "index" };
    json_t *node = json_pack("{s:s}", "type", "sandbox");

    for (size_t i = 0; i < COUNT_OF(same); i++) {
        json_t *value = json_object_get(summary, same[i]);

        json_object_set(node, same[i], value ? value : json_null());
    }
    json_object_update_new(node, json_pack("{s:o?, s:O?, s:o, s:o, s:I}", "parent",
                                           json_get_text(summary, "manifest")
                                               ? snapshot_id(summary)
                                               : json_incref(json_object_get(summary, "parent")),
                                           "parent_step", json_object_get(summary, "base_step"),
                                           "created_at", time_of(summary, "created_ms"), "ended_at",
                                           time_of(summary, "ended_ms"), "last_step",
                                           (json_int_t)json_get_int(summary, "last_step")));
    return node;
}

void tree_update_summary(const struct request *request, const struct sandbox_record *record,
                         json_t *summary)
{
    AUTO(sandbox_unrefp)
    struct sandbox *local = sandbox_table_find_exact(request->supervisor->sandboxes, record->id);
    AUTO_JSON *as_stored = stats_unmeasured(record);

    json_object_update_new(summary, recording_summary(record));
    json_object_set_new(summary, "cost",
                        local ? stats_totals(local)
                              : json_incref(json_object_get(as_stored, "totals")));
}

struct tree {
    struct request *request;
    const char *filter;
    int64_t room;      /* for ended sandboxes */
    json_t *sandboxes; /* summaries by id */
    json_t *nodes;     /* by id */
};

static bool is_wanted(const struct tree *tree, const json_t *summary)
{
    const char *tenant = request_tenant(tree->request);

    return summary && (!tenant || g_strcmp0(tenant, json_get_text(summary, "key")) == 0) &&
           listing_labels_match(json_object_get(summary, "labels"), tree->filter);
}

static int add_live(struct tree *tree, struct error *err)
{
    g_autoptr(GPtrArray) live = listing_visible(tree->request, err);

    for (guint i = 0; live && i < live->len; i++) {
        const struct sandbox_record *record = &((struct sandbox_info *)live->pdata[i])->record;
        AUTO_JSON *stored = query_summary(tree->request->artifacts->history, record->id, err);
        AUTO_JSON *summary = stored ? json_incref(stored) : json_object();

        tree_update_summary(tree->request, record, summary);
        if (is_wanted(tree, summary))
            json_object_set(tree->sandboxes, record->id, summary);
    }
    return live ? 0 : -1;
}

static bool add_ended(void *data, json_t *summary)
{
    struct tree *tree = data;

    if (!is_wanted(tree, summary))
        return true;
    if (tree->room-- <= 0)
        return false;
    json_object_set(tree->sandboxes, json_get_text(summary, "id"), summary);
    return true;
}

static const char *source_of(const json_t *summary)
{
    const char *base = json_get_text(summary, "base");

    return base ? base : json_get_text(summary, "parent");
}

/* Adds a sandbox and its ancestors, as far as they are missing. Returns how many that were. */
static int64_t add_line(struct tree *tree, const char *id)
{
    struct error ignored; /* its history has expired */
    int64_t count = 0;

    for (; id && !json_object_get(tree->sandboxes, id); count++) {
        AUTO_JSON *summary = query_summary(tree->request->artifacts->history, id, &ignored);

        if (!is_wanted(tree, summary))
            break;
        json_object_set(tree->sandboxes, id, summary);
        id = source_of(summary);
    }
    return count;
}

static int64_t add_ancestors(struct tree *tree, const json_t *snapshots)
{
    AUTO_JSON *known = json_copy(tree->sandboxes);
    int64_t count = 0;
    const char *id;
    json_t *summary;

    json_object_foreach (known, id, summary)
        count += add_line(tree, source_of(summary));
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        count +=
            add_line(tree, json_get_text(snapshots_mark(json_array_get(snapshots, i)), "sandbox"));
    return count;
}

/* `about` has the manifest, and `when` the members memory and created_at. The first to come wins.
 */
static void add_snapshot(struct tree *tree, const char *state, const char *name,
                         const json_t *about, const json_t *when, const char *source, json_t *step)
{
    AUTO_JSON *id = snapshot_id(about);
    bool has_source = source && json_object_get(tree->sandboxes, source);

    if (json_object_get(tree->nodes, json_string_value(id)) || (*tree->filter && !has_source))
        return;
    json_object_set_new(tree->nodes, json_string_value(id),
                        json_pack("{s:s, s:O, s:s, s:s, s:s?, s:O?, s:b, s:s}", "type", "snapshot",
                                  "id", id, "name", name, "state", state, "parent",
                                  has_source ? source : NULL, "parent_step",
                                  has_source ? step : NULL, "memory", json_get_flag(when, "memory"),
                                  "created_at", json_get_text(when, "created_at")));
}

static void add_stored_snapshots(struct tree *tree, const json_t *rows)
{
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        const json_t *summary = json_object_get(row, "summary");

        if (!snapshots_is_cached(json_get_text(row, "name")))
            add_snapshot(tree, "stored", json_get_text(row, "name"), row, summary,
                         json_get_text(summary, "source"),
                         json_object_get(snapshots_mark(row), "step"));
    }
}

/* A summary lists only its latest snapshots, so an older one is known from what started from it. */
static void add_removed_snapshots(struct tree *tree)
{
    const char *tenant = request_tenant(tree->request);
    const json_t *listed;
    const char *id;
    json_t *summary;
    size_t i;

    json_object_foreach (tree->sandboxes, id, summary)
        json_array_foreach (json_object_get(summary, "snapshots"), i, listed)
            if (!tenant || tenant_owns(tenant, json_get_text(listed, "name")))
                add_snapshot(tree, "removed", json_get_text(listed, "name"), listed, listed, id,
                             json_object_get(listed, "step"));
    json_object_foreach (tree->sandboxes, id, summary) {
        AUTO_JSON *when = json_pack("{s:O*, s:o}", "memory", json_object_get(summary, "memory"),
                                    "created_at", time_of(summary, "created_ms"));

        if (json_get_text(summary, "manifest"))
            add_snapshot(tree, "removed", json_get_text(summary, "snapshot"), summary, when,
                         json_get_text(summary, "base"), json_object_get(summary, "base_step"));
    }
}

static int oldest_first(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a;
    const json_t *second = *(json_t *const *)b;
    int order = g_strcmp0(json_get_text(first, "created_at"), json_get_text(second, "created_at"));

    return order ? order : (int)(json_get_int(first, "index") - json_get_int(second, "index"));
}

static json_t *list_nodes(const struct tree *tree)
{
    g_autoptr(GPtrArray) order = g_ptr_array_new();
    json_t *nodes = json_array();
    const char *id;
    json_t *value;

    json_object_foreach (tree->nodes, id, value)
        g_ptr_array_add(order, json_incref(value));
    json_object_foreach (tree->sandboxes, id, value)
        g_ptr_array_add(order, tree_node(value));
    g_ptr_array_sort(order, oldest_first);
    for (guint i = 0; i < order->len; i++)
        json_array_append_new(nodes, order->pdata[i]);
    return nodes;
}

/* The live sandboxes are listed first, so that one which ends meanwhile is in either list. */
int handle_tree(struct request *request, struct error *err)
{
    struct history *history = request->artifacts->history;
    AUTO_JSON *sandboxes = json_object();
    AUTO_JSON *nodes = json_object();
    struct tree tree = { request, request_query(request, "metadata", ""), ENDED_USUAL, sandboxes,
                         nodes };
    struct error reported;

    if (request_query_int(request, "ended", 0, ENDED_MAX, &tree.room, err) < 0)
        return -1;

    AUTO_JSON *incomplete = tree_catch_up(request, NULL);
    AUTO_JSON *snapshots =
        visibility_list(request->artifacts, request->key, CATALOG_SNAPSHOTS, err);
    if (!snapshots || add_live(&tree, err) < 0)
        return -1;
    history_flush(history, &reported);

    int64_t omitted = history->database
                          ? query_ended(history, request_tenant(request), add_ended, &tree, err)
                          : 0;
    if (omitted < 0)
        return -1;
    omitted -= add_ancestors(&tree, snapshots);
    add_stored_snapshots(&tree, snapshots);
    add_removed_snapshots(&tree);
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o, s:I, s:O}", "nodes", list_nodes(&tree), "omitted",
                                (json_int_t)MAX(omitted, 0), "incomplete", incomplete));
}
