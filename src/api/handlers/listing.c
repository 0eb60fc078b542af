#include "api/handlers/listing.h"

#include "api/handlers/handlers.h"
#include "api/handlers/views.h"
#include "artifacts/snapshots.h"

/* E2B's clients encode each key and value twice, inside the query's own encoding. */
static char *decode_twice(const char *text)
{
    g_autofree char *once = g_uri_unescape_string(text, NULL);
    char *twice = once ? g_uri_unescape_string(once, NULL) : NULL;

    return twice ? twice : g_strdup(once ? once : text);
}

bool listing_labels_match(const json_t *labels, const char *filter)
{
    g_auto(GStrv) pairs = g_strsplit(filter, "&", -1);

    for (char **pair = pairs; *pair; pair++) {
        g_auto(GStrv) parts = g_strsplit(*pair, "=", 2);
        g_autofree char *key = decode_twice(parts[0] ? parts[0] : "");
        g_autofree char *wanted = parts[0] && parts[1] ? decode_twice(parts[1]) : NULL;
        const char *value = json_get_text(labels, key);

        if (!value || (wanted && strcmp(value, wanted) != 0))
            return false;
    }
    return true;
}

/* Sorts by age, and serves as the token for the next page, so removals do not shift pages. */
static char *position_of(const struct sandbox_info *sandbox)
{
    return g_strdup_printf("%015ld-%03ld-%s", sandbox->record.created_ms, sandbox->record.index,
                           sandbox->record.id);
}

static int in_order(const char *a, const char *b, bool ascending)
{
    return ascending ? strcmp(a, b) : strcmp(b, a);
}

static int compare_positions(const void *a, const void *b, void *ascending)
{
    g_autofree char *first = position_of(*(struct sandbox_info *const *)a);
    g_autofree char *second = position_of(*(struct sandbox_info *const *)b);

    return in_order(first, second, *(const bool *)ascending);
}

static int read_started_after(struct request *request, int64_t *ms, struct error *err)
{
    const char *text = request_query(request, "startedAfter", NULL);
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;

    if (text && !time)
        return error_set(err, ERROR_INVALID, "startedAfter must be an ISO 8601 time with a zone");
    *ms = time ? g_date_time_to_unix(time) * 1000 + g_date_time_get_microsecond(time) / 1000 : -1;
    return 0;
}

GPtrArray *listing_all(const struct request *request, struct error *err)
{
    GPtrArray *infos = supervisor_list_all(request->supervisor, err);

    if (infos && request->service->cluster)
        g_ptr_array_sort_with_data(infos, compare_positions, &(bool){ true });
    return infos;
}

GPtrArray *listing_visible(const struct request *request, struct error *err)
{
    GPtrArray *infos = listing_all(request, err);

    for (guint i = infos && request->key ? infos->len : 0; i-- > 0;)
        if (g_strcmp0(((struct sandbox_info *)infos->pdata[i])->record.tenant,
                      request->key->name) != 0)
            g_ptr_array_remove_index(infos, i);
    return infos;
}

/* For GET /sandboxes, which has no pages, and no paused sandboxes. */
int handle_list_running(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) sandboxes = listing_visible(request, err);

    if (!sandboxes)
        return -1;

    json_t *views = json_array();
    for (guint i = sandboxes->len; i > 0; i--) {
        const struct sandbox_info *sandbox = sandboxes->pdata[i - 1];

        if (sandbox->record.state == SANDBOX_RUNNING &&
            listing_labels_match(sandbox->record.spec.labels,
                                 request_query(request, "metadata", "")))
            json_array_append_new(views, view_info(sandbox));
    }
    return reply_json(request, MHD_HTTP_OK, views);
}

int listing_check_states(struct request *request, struct error *err)
{
    static const char *const known[] = { "running", "paused", "resealing", "failed", "any", NULL };
    g_auto(GStrv) states = g_strsplit(request_query(request, "state", ""), ",", -1);

    for (char **state = states; *state; state++)
        if (!g_strv_contains(known, *state))
            return error_set(err, ERROR_INVALID, "'%.100s' is no state; write running or paused",
                             *state);
    return 0;
}

static int check_filters(struct request *request, struct error *err)
{
    const char *order = request_query(request, "order", "desc");

    if (listing_check_states(request, err) < 0)
        return -1;
    if (strcmp(order, "asc") != 0 && strcmp(order, "desc") != 0)
        return error_set(err, ERROR_INVALID, "order must be asc or desc");
    return 0;
}

int handle_list(struct request *request, struct error *err)
{
    const char *template = request_query(request, "template", NULL);
    const char *labels = request_query(request, "metadata", "");
    const char *after = request_query(request, "nextToken", NULL);
    bool ascending = strcmp(request_query(request, "order", "desc"), "asc") == 0;
    int64_t started_after_ms;
    int64_t limit = PAGE_MAX;

    if (request_query_int(request, "limit", 1, PAGE_MAX, &limit, err) < 0 ||
        request_source_name(request, &template, err) < 0 || check_filters(request, err) < 0 ||
        read_started_after(request, &started_after_ms, err) < 0)
        return -1;

    g_autoptr(GPtrArray) sandboxes = listing_visible(request, err);
    if (!sandboxes)
        return -1;

    g_autofree char *from = template ? snapshots_plain_name(template) : NULL;
    g_autofree char *last = NULL;
    json_t *page = json_array();
    bool more = false;

    g_ptr_array_sort_with_data(sandboxes, compare_positions, &ascending);
    for (guint i = 0; i < sandboxes->len && !more; i++) {
        const struct sandbox_info *sandbox = sandboxes->pdata[i];
        g_autofree char *position = position_of(sandbox);

        if ((after && in_order(position, after, ascending) <= 0) ||
            sandbox->record.created_ms < started_after_ms ||
            (from && strcmp(from, sandbox->record.spec.from) != 0) ||
            !listing_labels_match(sandbox->record.spec.labels, labels) ||
            !view_state_wanted(request, sandbox->record.state))
            continue;

        more = json_array_size(page) == (size_t)limit;
        if (!more) {
            json_array_append_new(page, view_info(sandbox));
            g_free(last);
            last = TAKE(position);
        }
    }
    reply_json(request, MHD_HTTP_OK, page);
    reply_header(request, NEXT_TOKEN_HEADER, more ? last : NULL);
    return 0;
}
