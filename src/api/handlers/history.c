/* The routes that read a sandbox's history, whether the sandbox is live or has ended. */
#include "api/handlers/handlers.h"
#include "api/handlers/tree.h"
#include "base/tenant.h"
#include "history/query.h"
#include "sandbox/recording.h"

enum { LIMIT_USUAL = 100, LIMIT_MAX = 1000, CHECKPOINTS_TRIED = 100 };

/* Returns the summary of the sandbox that the path names. `incomplete` gets tree_catch_up's result.
 */
static json_t *find_sandbox(struct request *request, json_t **incomplete, struct error *err)
{
    struct history *history = request->artifacts->history;
    struct sandbox *live = request_sandbox(request, err);

    if (live)
        recording_catch_up(live);
    *incomplete = tree_catch_up(request, live ? NULL : request->parameter);

    json_t *summary = live ? query_summary(history, live->record.id, err)
                           : query_find(history, request->parameter, err);
    if (!summary && err->kind == ERROR_NOT_FOUND && !history->config->enabled)
        error_set(err, ERROR_UNSUPPORTED,
                  "no history is kept, because enabled is false under [history] in config.ini");
    else if (!summary && err->kind == ERROR_NOT_FOUND && json_is_string(*incomplete))
        error_set(err, ERROR_UNAVAILABLE, "the history of sandbox '%.100s' was not found: %s",
                  request->parameter, json_string_value(*incomplete));
    if (summary && live) {
        AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

        sandbox_copy_record(live, &record);
        tree_update_summary(request, &record, summary);
    }
    return summary;
}

static int read_kinds(struct request *request, unsigned *kinds, struct error *err)
{
    g_auto(GStrv) names = g_strsplit(request_query(request, "kind", ""), ",", -1);
    g_autoptr(GString) known = g_string_new(NULL);

    for (char **name = names; *name; name++) {
        enum history_kind kind = 0;

        for (g_string_truncate(known, 0);
             kind < STEP_KIND_COUNT && strcmp(g_strstrip(*name), history_kind_name(kind)) != 0;
             kind++)
            g_string_append_printf(known, "%s%s", kind ? ", " : "", history_kind_name(kind));
        if (kind == STEP_KIND_COUNT)
            return error_set(err, ERROR_INVALID, "'%.100s' is no kind of step; the kinds are %s",
                             *name, known->str);
        *kinds |= 1U << kind;
    }
    return 0;
}

static int read_range(struct request *request, struct page_request *page, struct error *err)
{
    *page = (struct page_request){ .before = INT64_MAX,
                                   .forward = request_query(request, "after", NULL) };
    if (request_query_int(request, "after", 0, INT64_MAX, &page->after, err) < 0 ||
        request_query_int(request, "before", 0, INT64_MAX, &page->before, err) < 0)
        return -1;
    return read_kinds(request, &page->kinds, err);
}

/* The name of a snapshot that the administrator took of a tenant's sandbox is not the tenant's. */
static json_t *read_page(const struct request *request, const char *id,
                         const struct page_request *page, bool *more, struct error *err)
{
    json_t *steps = query_page(request->artifacts->history, id, page, more, err);
    json_t *step;
    size_t i;

    json_array_foreach (steps, i, step) {
        const char *snapshot = json_get_text(step, "snapshot");

        if (request->key && snapshot && !tenant_owns(request->key->name, snapshot) &&
            strcmp(json_get_text(step, "kind"), history_kind_name(STEP_SNAPSHOT)) == 0) {
            json_object_set_new(step, "snapshot", json_null());
            json_object_del(step, "manifest");
            json_object_del(step, "error");
        }
    }
    return steps;
}

int handle_history(struct request *request, struct error *err)
{
    AUTO_JSON *incomplete = NULL;
    struct page_request page;
    int64_t limit = LIMIT_USUAL;
    bool more = false;

    if (read_range(request, &page, err) < 0 ||
        request_query_int(request, "limit", 1, LIMIT_MAX, &limit, err) < 0)
        return -1;
    page.limit = (size_t)limit;

    AUTO_JSON *summary = find_sandbox(request, &incomplete, err);
    json_t *steps =
        summary ? read_page(request, json_get_text(summary, "id"), &page, &more, err) : NULL;
    if (!steps)
        return -1;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o, s:o, s:b, s:O}", "sandbox", tree_node(summary), "steps",
                                steps, "more", more, "incomplete", incomplete));
}

struct export
{
    char *id;
    struct page_request page;
    json_t *steps; /* read, and not sent yet */
    bool more;
};

static void export_free(void *data)
{
    struct export *export = data;

    g_free(export->id);
    json_decref(export->steps);
    g_free(export);
}

static int next_lines(struct request *request, GByteArray *out)
{
    struct export *export = request->state;
    struct error err;
    AUTO_JSON *steps = export->steps
                           ? TAKE(export->steps)
                           : read_page(request, export->id, &export->page, &export->more, &err);

    if (!steps)
        return STREAM_ABORT;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        AUTO_JSON *step = request_plain_names(request, json_incref(json_array_get(steps, i)));

        json_append_line(out, step);
        export->page.after = json_get_int(step, "step");
    }
    return export->more ? STREAM_MORE : STREAM_END;
}

/* The first page is read at once, so that its failure can be an HTTP error. */
int handle_history_export(struct request *request, struct error *err)
{
    struct export *export = request->state = g_new0(struct export, 1);
    AUTO_JSON *incomplete = NULL;

    request->free_state = export_free;
    if (read_range(request, &export->page, err) < 0)
        return -1;

    AUTO_JSON *summary = find_sandbox(request, &incomplete, err);
    if (!summary)
        return -1;
    export->id = g_strdup(json_get_text(summary, "id"));
    export->page.forward = true;
    export->page.limit = LIMIT_MAX;
    export->page.before = MIN(export->page.before, json_get_int(summary, "last_step") + 1);
    export->steps = read_page(request, export->id, &export->page, &export->more, err);
    if (!export->steps)
        return -1;
    reply_stream(request, "application/x-ndjson", next_lines);
    reply_header(request, "Ramet-Incomplete", json_is_string(incomplete) ? "true" : NULL);
    return 0;
}

/* Returns the last step below `before` that names a snapshot, or JSON's null if there is none. */
static json_t *find_checkpoint(const struct request *request, const char *id, int64_t before,
                               struct error *err)
{
    struct page_request page = {
        .before = before,
        .kinds = 1U << STEP_START | 1U << STEP_SNAPSHOT | 1U << STEP_ROLLBACK,
        .limit = LIMIT_USUAL,
    };

    for (bool more = true; more;) {
        AUTO_JSON *steps = read_page(request, id, &page, &more, err);

        if (!steps)
            return NULL;
        for (size_t i = json_array_size(steps); i-- > 0;)
            if (json_get_text(json_array_get(steps, i), "manifest"))
                return json_incref(json_array_get(steps, i));
        page.before = json_get_int(json_array_get(steps, 0), "step");
    }
    return json_null();
}

/* Returns 1 if the step's snapshot still has its name, and 0 if it was removed or replaced. */
static int is_stored(struct request *request, const json_t *step, struct error *err)
{
    const char *name = json_get_text(step, "snapshot");
    AUTO_JSON *row = request_source_name(request, &name, err) < 0
                         ? NULL
                         : snapshots_find(request->artifacts, name, err);

    if (!row)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    return g_strcmp0(json_get_text(row, "manifest"), json_get_text(step, "manifest")) == 0;
}

/* To start from an earlier checkpoint unasked would silently leave out more steps. */
static int refuse_gone(struct request *request, const char *id, const json_t *nearest,
                       struct error *err)
{
    g_autofree char *hint = NULL;
    int64_t before = json_get_int(nearest, "step");

    for (int i = 0; i < CHECKPOINTS_TRIED && !hint; i++) {
        AUTO_JSON *earlier = find_checkpoint(request, id, before, err);

        if (!json_is_object(earlier))
            break;
        before = json_get_int(earlier, "step");
        if (is_stored(request, earlier, err) > 0)
            hint = g_strdup_printf("; the one of step %ld still exists", before);
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "the nearest checkpoint is the snapshot '%s' of step %ld, which has been "
                     "removed or replaced%s",
                     tenant_unqualified(json_get_text(nearest, "snapshot")),
                     json_get_int(nearest, "step"), hint ? hint : "");
}

int handle_history_checkpoint(struct request *request, struct error *err)
{
    AUTO_JSON *incomplete = NULL;
    int64_t step = 0;

    if (request_query_int(request, "step", 1, INT64_MAX - 1, &step, err) < 0)
        return -1;

    AUTO_JSON *summary = find_sandbox(request, &incomplete, err);
    const char *id = json_get_text(summary, "id");
    if (!summary)
        return -1;
    if (!step)
        step = json_get_int(summary, "last_step");
    if (step > json_get_int(summary, "last_step"))
        return error_set(err, ERROR_NOT_FOUND, "the last step of sandbox %s is number %ld", id,
                         json_get_int(summary, "last_step"));

    AUTO_JSON *found = find_checkpoint(request, id, step + 1, err);
    if (json_is_null(found))
        return error_set(err, ERROR_NOT_FOUND,
                         "sandbox %s has no checkpoint up to step %ld; a snapshot makes one", id,
                         step);

    int stored = found ? is_stored(request, found, err) : -1;
    if (stored <= 0)
        return stored < 0 ? -1 : refuse_gone(request, id, found, err);
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:O, s:O, s:O, s:O, s:I}", "step", json_object_get(found, "step"),
                                "snapshot", json_object_get(found, "snapshot"), "manifest",
                                json_object_get(found, "manifest"), "memory",
                                json_object_get(found, "memory"), "steps_between",
                                (json_int_t)MAX(step - json_get_int(found, "step") - 1, 0)));
}
