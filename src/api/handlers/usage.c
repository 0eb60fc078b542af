/* E2B's routes for a sandbox's metrics. */
#include "sandbox/usage.h"
#include "api/cluster/lookup.h"
#include "daemon/routes.h"

enum { ALL_ANSWERS_MS = 10 * 1000 };

int handle_usage(struct request *request, struct error *err)
{
    struct wait wait = wait_for_ms(ANSWER_TIMEOUT_MS);
    int64_t start_s = 0;
    int64_t end_s = INT64_MAX;

    if (!request_sandbox(request, err) ||
        request_query_int(request, "start", 0, INT64_MAX, &start_s, err) < 0 ||
        request_query_int(request, "end", 0, INT64_MAX, &end_s, err) < 0)
        return -1;
    wait.hangup_fd = request->socket;

    json_t *samples = usage_samples(request->sandbox, start_s, end_s, wait, err);
    return samples ? reply_json(request, MHD_HTTP_OK, samples) : -1;
}

/* True if another node holds it. */
static bool add_from_holder(struct request *request, const char *id, json_t *latest)
{
    struct cluster *cluster = request->service->cluster;
    struct error ignored;
    AUTO_JSON *holder = NULL;

    if (cluster && !request->from_node)
        json_decref(lookup_find(cluster, id, &holder, &ignored));

    AUTO(peer_conn_closep)
    struct peer_conn *peer_conn =
        holder ? peer_conns_take(&request->client_conn->peer_conns, cluster, holder, &ignored)
               : NULL;
    g_autofree char *escaped = g_uri_escape_string(id, NULL, FALSE);
    g_autofree char *path = g_strconcat("/sandboxes/metrics?sandbox_ids=", escaped, NULL);
    AUTO_JSON *reply =
        peer_conn ? peer_conn_call(peer_conn, path, NULL, request->socket, &ignored) : NULL;

    if (reply)
        peer_conns_put_back(&request->client_conn->peer_conns, TAKE(peer_conn));
    json_object_update(latest, json_object_get(reply, "sandboxes"));
    return holder;
}

/* The latest of each. One that is not running, or does not answer, is left out. */
int handle_usage_of_many(struct request *request, struct error *err)
{
    g_auto(GStrv) ids = g_strsplit(request_query(request, "sandbox_ids", ""), ",", -1);
    const struct wait wait = wait_for_ms(ALL_ANSWERS_MS);

    if (!ids[0] || g_strv_length(ids) > PAGE_MAX)
        return error_set(err, ERROR_INVALID, "sandbox_ids must list 1 to %d ids", PAGE_MAX);

    json_t *latest = json_object();
    for (char **id = ids; *id; id++) {
        if (clock_monotonic_ms() < wait.deadline_ms && add_from_holder(request, *id, latest))
            continue;

        AUTO(sandbox_unrefp)
        struct sandbox *sandbox = sandbox_table_find(request->host->sandboxes, *id, err);
        AUTO_JSON *samples = sandbox ? usage_samples(sandbox, 0, INT64_MAX, wait, err) : NULL;

        if (sandbox && json_array_size(samples) > 0)
            json_object_set(latest, sandbox->id,
                            json_array_get(samples, json_array_size(samples) - 1));
    }
    return reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "sandboxes", latest));
}
