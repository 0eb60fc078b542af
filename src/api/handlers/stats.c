/* The routes for what sandboxes cost their hosts. */
#include "sandbox/stats.h"
#include "api/handlers/handlers.h"
#include "api/handlers/listing.h"
#include "api/handlers/views.h"
#include "base/tenant.h"
#include "base/text.h"

enum { MAX_NAMED = 1024 };

/* `measured` is what stats_measure gave for the sandbox, or NULL. */
static json_t *view_stats(const struct sandbox_record *record, json_t *measured)
{
    json_t *view = json_pack("{s:s, s:s?, s:s, s:s?, s:s?, s:s?, s:O, s:i}", "id", record->id,
                             "name", record->name, "state", sandbox_state_name(record->state),
                             "key", record->tenant, "node", record->node, "parent", record->parent,
                             "labels", record->spec.labels, "cpus", record->spec.machine.cpus);

    json_object_update_new(view, measured ? json_incref(measured) : stats_unmeasured(record));
    return view;
}

static json_t *now_text(void)
{
    g_autofree char *now = text_timestamp(clock_wall_ms());

    return json_string(now);
}

int handle_sandbox_stats(struct request *request, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    if (!request_sandbox(request, err))
        return -1;
    sandbox_copy_record(request->sandbox, &record);

    AUTO_JSON *ids = json_pack("{s:b}", record.id, true);
    AUTO_JSON *measured = stats_measure(request->supervisor, request_tenant(request), ids);
    json_t *view = view_stats(&record, json_object_get(measured, record.id));

    json_object_set_new(view, "time", now_text());
    return reply_json(request, MHD_HTTP_OK, view);
}

static const struct sandbox_record *record_at(const GPtrArray *infos, guint index)
{
    return &((const struct sandbox_info *)infos->pdata[index])->record;
}

/* Adds to `ids` the sandbox that has this id, this name or, as the only one, this prefix. */
static int add_named(const GPtrArray *infos, const char *reference, json_t *ids, struct error *err)
{
    bool may_be_prefix = strlen(tenant_unqualified(reference)) >= SANDBOX_MIN_PREFIX;
    const char *found = NULL;
    int matches = 0;

    for (guint i = 0; i < infos->len; i++) {
        const struct sandbox_record *record = record_at(infos, i);

        if (sandbox_record_is_called(record, reference))
            return json_object_set_new(ids, record->id, json_true());
        if (may_be_prefix && sandbox_record_has_prefix(record, reference)) {
            found = record->id;
            matches++;
        }
    }
    if (matches == 1)
        return json_object_set_new(ids, found, json_true());
    return matches ? error_set(err, ERROR_INVALID, "'%.100s' begins several ids", reference)
                   : error_set(err, ERROR_NOT_FOUND, "sandbox '%.100s' was not found", reference);
}

/* Returns an object whose keys are the ids of the sandboxes that the query asks for. */
static json_t *choose(struct request *request, const GPtrArray *infos, struct error *err)
{
    g_auto(GStrv) references = g_strsplit(request_query(request, "sandbox_ids", ""), ",", -1);
    bool has_states = request_query(request, "state", NULL);
    AUTO_JSON *named = json_object();

    if (g_strv_length(references) > MAX_NAMED) {
        error_set(err, ERROR_INVALID, "sandbox_ids may list up to %d sandboxes", MAX_NAMED);
        return NULL;
    }
    for (char **reference = references; *reference; reference++)
        if (add_named(infos, request_own_name(request, *reference), named, err) < 0)
            return NULL;

    json_t *ids = json_object();
    for (guint i = 0; i < infos->len; i++) {
        const struct sandbox_record *record = record_at(infos, i);
        bool is_running = record->state == SANDBOX_RUNNING || record->state == SANDBOX_REBOOTING;

        if ((references[0] ? json_object_get(named, record->id) != NULL
                           : has_states || is_running) &&
            (!has_states || view_state_wanted(request, record->state)) &&
            listing_labels_match(record->spec.labels, request_query(request, "metadata", "")))
            json_object_set_new(ids, record->id, json_true());
    }
    return ids;
}

/* Answers {tenant, ids} with {sandboxes, host}. */
static json_t *measure_here(struct supervisor *supervisor, const json_t *question)
{
    const char *tenant = json_get_text(question, "tenant");

    return json_pack("{s:o, s:o*}", "sandboxes",
                     stats_measure(supervisor, tenant, json_object_get(question, "ids")), "host",
                     tenant ? NULL : stats_host(supervisor));
}

int handle_peer_stats(struct request *request, struct error *err)
{
    (void)err;
    return reply_json(request, MHD_HTTP_OK, measure_here(request->supervisor, request->json));
}

static void add_answer(const char *node, const json_t *answer, json_t *measured, json_t *hosts)
{
    json_t *host = json_object_get(answer, "host");

    json_object_update(measured, json_object_get(answer, "sandboxes"));
    if (host) {
        json_object_set_new(host, "node", json_text(node));
        json_array_append(hosts, host);
    }
}

int handle_stats(struct request *request, struct error *err)
{
    struct cluster *cluster = request->service->cluster;
    g_autoptr(GPtrArray) infos =
        listing_check_states(request, err) < 0 ? NULL : listing_visible(request, err);
    AUTO_JSON *ids = infos ? choose(request, infos, err) : NULL;

    if (!ids)
        return -1;

    AUTO_JSON *question = json_pack("{s:s*, s:O}", "tenant", request_tenant(request), "ids", ids);
    AUTO_JSON *answers =
        cluster ? cluster_broadcast(cluster, PEER_ROUTES "stats", question, request->socket, err)
                : json_object();
    if (!answers)
        return -1;

    AUTO_JSON *own = measure_here(request->supervisor, question);
    AUTO_JSON *measured = json_object();
    json_t *hosts = json_array();
    json_t *unreachable = json_array();
    json_t *views = json_array();
    const char *node;
    json_t *answer;

    add_answer(cluster ? cluster_node_name(cluster) : NULL, own, measured, hosts);
    json_object_foreach (answers, node, answer) {
        add_answer(node, answer, measured, hosts);
        if (json_is_null(answer) && !request->key)
            json_array_append_new(unreachable, json_string(node));
    }
    for (guint i = 0; i < infos->len; i++) {
        const struct sandbox_record *record = record_at(infos, i);

        if (json_object_get(ids, record->id))
            json_array_append_new(views, view_stats(record, json_object_get(measured, record->id)));
    }
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o, s:o, s:o, s:o}", "time", now_text(), "sandboxes", views,
                                "hosts", hosts, "unreachable", unreachable));
}
