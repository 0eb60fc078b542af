/* E2B's routes that list lifecycle events. */
#include "api/handlers/handlers.h"
#include "webhook/payload.h"

enum { DEFAULT_LIMIT = 10 };

/*
 * Answers {tenant, sandbox, types, ascending, count} with {items}: this node's first `count` events
 * in that order. The first three may be missing.
 */
static json_t *select_here(struct artifacts *artifacts, const json_t *question)
{
    const char *tenant = json_get_text(question, "tenant");
    const char *sandbox = json_get_text(question, "sandbox");
    const json_t *types = json_object_get(question, "types");
    struct error ignored; /* there are no events */
    AUTO_JSON *kept = events_after(events_of(artifacts->events, tenant), &(int64_t){ 0 },
                                   wait_for_ms(0), &ignored);
    size_t total = json_array_size(kept);
    size_t wanted = (size_t)json_get_int(question, "count");
    json_t *items = json_array();

    for (size_t i = 0; i < total && json_array_size(items) < wanted; i++) {
        const json_t *event =
            json_array_get(kept, json_get_flag(question, "ascending") ? i : total - 1 - i);
        AUTO_JSON *type = json_string(payload_type(event));

        if (type && (json_array_size(types) == 0 || json_array_has(types, type)) &&
            (!sandbox || g_strcmp0(sandbox, json_get_text(event, "sandbox")) == 0))
            json_array_append_new(items, payload_of(event, tenant, PAYLOAD_FOR_API));
    }
    return json_pack("{s:o}", "items", items);
}

int handle_peer_lifecycle_events(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, select_here(request->artifacts, request->json));
}

/* E2B's clients repeat the parameter, or list the types with commas. */
static enum MHD_Result add_types(void *types, enum MHD_ValueKind kind G_GNUC_UNUSED,
                                 const char *name, const char *value)
{
    g_autofree char *text = value ? g_uri_unescape_string(value, NULL) : NULL;
    g_auto(GStrv) items = g_strsplit(text ? text : value ? value : "", ",", -1);

    for (char **item = items; strcmp(name, "types") == 0 && *item; item++)
        json_array_append_new(types, json_text(*item));
    return MHD_YES;
}

static json_t *read_question(struct request *request, int64_t *offset, struct error *err)
{
    AUTO_JSON *types = json_array();
    int64_t limit = DEFAULT_LIMIT;

    if (request_query_int(request, "offset", 0, INT32_MAX, offset, err) < 0 ||
        request_query_int(request, "limit", 1, PAGE_MAX, &limit, err) < 0)
        return NULL;
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, add_types, types);
    for (size_t i = 0; i < json_array_size(types); i++)
        if (payload_check_type(json_string_value(json_array_get(types, i)), err) < 0)
            return NULL;
    return json_pack("{s:s*, s:o*, s:O, s:b, s:I}", "tenant", request_tenant(request), "sandbox",
                     request->parameter ? json_text(request->parameter) : NULL, "types", types,
                     "ascending",
                     g_ascii_strcasecmp(request_query(request, "orderAsc", ""), "true") == 0,
                     "count", (json_int_t)*offset + limit);
}

static int compare_times(const void *a, const void *b, void *question)
{
    int order = g_strcmp0(json_get_text(*(json_t *const *)a, "timestamp"),
                          json_get_text(*(json_t *const *)b, "timestamp"));

    return json_get_flag(question, "ascending") ? order : -order;
}

int handle_lifecycle_events(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    int64_t offset = 0;
    AUTO_JSON *question = read_question(request, &offset, err);

    if (!question)
        return -1;

    AUTO_JSON *answers = cluster ? cluster_broadcast(cluster, PEER_ROUTES "lifecycle-events",
                                                     question, request->socket, err)
                                 : json_object();
    g_autoptr(GPtrArray) merged = g_ptr_array_new();
    const char *node;
    json_t *answer;

    if (!answers)
        return -1;
    json_object_set_new(answers, "", select_here(request->artifacts, question));
    json_object_foreach (answers, node, answer) {
        const json_t *items = json_object_get(answer, "items");

        if (!items)
            return error_set(err, ERROR_UNAVAILABLE, "a node that has events did not answer");
        for (size_t i = 0; i < json_array_size(items); i++)
            g_ptr_array_add(merged, json_array_get(items, i));
    }
    g_ptr_array_sort_with_data(merged, compare_times, question);

    json_t *page = json_array();
    for (int64_t i = offset; i < MIN(merged->len, json_get_int(question, "count")); i++)
        json_array_append(page, merged->pdata[i]);
    return reply_json(request, MHD_HTTP_OK, page);
}
