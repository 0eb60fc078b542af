/* E2B's routes for a sandbox's metrics. */
#include "api/handlers/handlers.h"
#include "base/text.h"
#include "sandbox/suspend.h"

enum { ALL_ANSWERS_MS = 10 * 1000 };

static json_t *describe(const struct sandbox *sandbox, const json_int_t sample[USAGE_FIELDS])
{
    g_autofree char *time = text_timestamp(sample[USAGE_WALL_MS]);

    return json_pack(
        "{s:s, s:I, s:i, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp", time, "timestampUnix",
        sample[USAGE_WALL_MS] / 1000, "cpuCount", sandbox->record.spec.machine.cpus, "cpuUsedPct",
        (double)MIN(sample[USAGE_CPU_PER_10000], 10000) / 100, "memUsed", sample[USAGE_MEMORY_USED],
        "memTotal", sample[USAGE_MEMORY_TOTAL], "memCache", sample[USAGE_MEMORY_CACHE], "diskUsed",
        sample[USAGE_DISK_USED], "diskTotal", sample[USAGE_DISK_TOTAL]);
}

/* The samples that the guest reports, oldest first, and none from before the sandbox began. */
static json_t *usage_samples(struct sandbox *sandbox, int64_t start_s, int64_t end_s,
                             struct wait wait, struct error *err)
{
    AUTO(agent_conn_unrefp)
    struct agent_conn *agent =
        sandbox_require_running(sandbox, err) < 0 || suspend_check(sandbox, err) < 0
            ? NULL
            : sandbox_agent(sandbox, err);
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_u64(&args, (uint64_t)sandbox->record.created_ms);
    if (!agent || agent_conn_call(agent, OP_USAGE, &args, wait, &reply, err) < 0)
        return NULL;

    json_t *samples = json_array();
    int64_t now_ms = clock_wall_ms();
    while (reply.fields.size >= USAGE_FIELDS * sizeof(uint64_t)) {
        json_int_t sample[USAGE_FIELDS];

        for (int i = 0; i < USAGE_FIELDS; i++)
            sample[i] = (json_int_t)(get_u64(&reply.fields) & INT64_MAX);
        /* A guest can set its clock to any time. */
        sample[USAGE_WALL_MS] = MIN(sample[USAGE_WALL_MS], now_ms);
        if (sample[USAGE_WALL_MS] >= sandbox->record.created_ms &&
            sample[USAGE_WALL_MS] / 1000 >= start_s && sample[USAGE_WALL_MS] / 1000 <= end_s)
            json_array_append_new(samples, describe(sandbox, sample));
    }
    return samples;
}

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

/* Adds the sandbox's latest sample if another node owns it. Returns whether another node does. */
static bool add_from_owner(struct request *request, const char *id, json_t *latest)
{
    struct cluster_session *session = request->client_conn->session;
    g_autofree char *escaped = g_uri_escape_string(id, NULL, FALSE);
    g_autofree char *path = g_strconcat("/sandboxes/metrics?sandbox_ids=", escaped, NULL);
    AUTO_JSON *reply = NULL;

    if (!session || request->from_node ||
        !cluster_ask_owner(session, id, path, request->socket, &reply))
        return false;
    json_object_update(latest, json_object_get(reply, "sandboxes"));
    return true;
}

/* Gives each sandbox's latest sample. A sandbox that is not running or is silent is left out. */
int handle_usage_of_many(struct request *request, struct error *err)
{
    g_auto(GStrv) ids = g_strsplit(request_query(request, "sandbox_ids", ""), ",", -1);
    const struct wait wait = wait_for_ms(ALL_ANSWERS_MS);

    if (!ids[0] || g_strv_length(ids) > PAGE_MAX)
        return error_set(err, ERROR_INVALID, "sandbox_ids must list 1 to %d ids", PAGE_MAX);

    json_t *latest = json_object();
    for (char **id = ids; *id; id++) {
        const char *reference = request_own_name(request, *id);

        if (clock_monotonic_ms() < wait.deadline_ms && add_from_owner(request, reference, latest))
            continue;

        AUTO(sandbox_unrefp)
        struct sandbox *sandbox =
            sandbox_table_find(request->supervisor->sandboxes, reference, err);
        AUTO_JSON *samples = sandbox ? usage_samples(sandbox, 0, INT64_MAX, wait, err) : NULL;

        if (sandbox && json_array_size(samples) > 0)
            json_object_set(latest, sandbox->record.id,
                            json_array_get(samples, json_array_size(samples) - 1));
    }
    return reply_json(request, MHD_HTTP_OK, json_pack("{s:o}", "sandboxes", latest));
}
