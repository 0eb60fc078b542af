#include "sandbox/usage.h"

#include "base/text.h"

static json_t *describe(const struct sandbox *sandbox, const json_int_t sample[USAGE_FIELDS])
{
    g_autofree char *time = text_timestamp(sample[USAGE_WALL_MS]);

    return json_pack(
        "{s:s, s:I, s:i, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp", time, "timestampUnix",
        sample[USAGE_WALL_MS] / 1000, "cpuCount", sandbox->spec.machine.cpus, "cpuUsedPct",
        (double)MIN(sample[USAGE_CPU_PER_10000], 10000) / 100, "memUsed", sample[USAGE_MEMORY_USED],
        "memTotal", sample[USAGE_MEMORY_TOTAL], "memCache", sample[USAGE_MEMORY_CACHE], "diskUsed",
        sample[USAGE_DISK_USED], "diskTotal", sample[USAGE_DISK_TOTAL]);
}

json_t *usage_samples(struct sandbox *sandbox, int64_t start_s, int64_t end_s, struct wait wait,
                      struct error *err)
{
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, err);
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_u64(&args, (uint64_t)sandbox->created_ms);
    if (!agent || agent_conn_call(agent, OP_USAGE, &args, wait, &reply, err) < 0)
        return NULL;

    json_t *samples = json_array();
    int64_t now_ms = clock_wall_ms();
    while (reply.fields.size >= USAGE_FIELDS * sizeof(uint64_t)) {
        json_int_t sample[USAGE_FIELDS];

        for (int i = 0; i < USAGE_FIELDS; i++)
            sample[i] = (json_int_t)(get_u64(&reply.fields) & INT64_MAX);
        /* A guest's clock is its own to set. */
        sample[USAGE_WALL_MS] = MIN(sample[USAGE_WALL_MS], now_ms);
        if (sample[USAGE_WALL_MS] >= sandbox->created_ms &&
            sample[USAGE_WALL_MS] / 1000 >= start_s && sample[USAGE_WALL_MS] / 1000 <= end_s)
            json_array_append_new(samples, describe(sandbox, sample));
    }
    return samples;
}
