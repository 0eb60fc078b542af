#include "api/handlers/metrics.h"

#include "api/handlers/handlers.h"
#include "base/io.h"
#include "base/lock.h"
#include "sandbox/pool.h"
#include "sandbox/spares.h"

#include <fcntl.h>

#define REQUESTS "ramet_http_requests_total"
#define DURATION "ramet_http_request_duration_seconds"

static const double bounds_s[] = { 0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30 };

enum { STATUS_CLASSES = 6 };

struct tally {
    uint64_t by_class[STATUS_CLASSES];
    uint64_t within[COUNT_OF(bounds_s)];
    uint64_t count;
    double seconds;
};

struct metrics {
    GMutex lock;
    GHashTable *tallies; /* by route, so that no client can make up labels */
};

struct metrics *metrics_new(void)
{
    struct metrics *metrics = g_new0(struct metrics, 1);

    metrics->tallies = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    g_hash_table_unref(metrics->tallies);
    g_free(metrics);
}

void metrics_record(struct metrics *metrics, const struct route *route, unsigned status,
                    double seconds)
{
    LOCKED(&metrics->lock);
    struct tally *tally = g_hash_table_lookup(metrics->tallies, route);

    if (!tally)
        g_hash_table_insert(metrics->tallies, (void *)route, tally = g_new0(struct tally, 1));
    tally->by_class[MIN(status / 100, STATUS_CLASSES - 1)]++;
    tally->count++;
    tally->seconds += seconds;
    for (size_t i = 0; i < COUNT_OF(bounds_s); i++)
        tally->within[i] += seconds <= bounds_s[i];
}

static void put_family(GString *out, const char *name, const char *type, const char *help)
{
    g_string_append_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_gauge(GString *out, const char *name, const char *help, int64_t value)
{
    put_family(out, name, "gauge", help);
    g_string_append_printf(out, "%s %ld\n", name, value);
}

static void put_tally(GString *counts, GString *durations, const struct route *route,
                      const struct tally *tally)
{
    g_autofree char *labels =
        g_strdup_printf("method=\"%s\",route=\"%s\"", route ? route->method : "*",
                        route ? route->pattern : "unknown");

    for (int i = 0; i < STATUS_CLASSES; i++)
        if (tally->by_class[i])
            g_string_append_printf(counts, REQUESTS "{%s,status=\"%dxx\"} %lu\n", labels, i,
                                   tally->by_class[i]);
    for (size_t i = 0; i < COUNT_OF(bounds_s); i++)
        g_string_append_printf(durations, DURATION "_bucket{%s,le=\"%g\"} %lu\n", labels,
                               bounds_s[i], tally->within[i]);
    g_string_append_printf(durations, DURATION "_bucket{%s,le=\"+Inf\"} %lu\n", labels,
                           tally->count);
    g_string_append_printf(durations, DURATION "_sum{%s} %f\n", labels, tally->seconds);
    g_string_append_printf(durations, DURATION "_count{%s} %lu\n", labels, tally->count);
}

static void put_requests(GString *out, struct metrics *metrics)
{
    g_autoptr(GString) durations = g_string_new(NULL);
    GHashTableIter tallies;
    void *route;
    void *tally;

    put_family(out, REQUESTS, "counter", "Requests that were answered.");
    put_family(durations, DURATION, "histogram", "Time until the reply began.");

    LOCKED(&metrics->lock);
    g_hash_table_iter_init(&tallies, metrics->tallies);
    while (g_hash_table_iter_next(&tallies, &route, &tally))
        put_tally(out, durations, route, tally);
    g_string_append(out, durations->str);
}

static void put_sandboxes(GString *out, struct supervisor *supervisor)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    static const enum sandbox_state shown[] = { SANDBOX_STARTING, SANDBOX_RUNNING, SANDBOX_PAUSED,
                                                SANDBOX_FAILED };
    int counts[SANDBOX_STATE_COUNT] = { 0 };

    for (guint i = 0; i < sandboxes->len; i++)
        counts[sandbox_state(sandboxes->pdata[i])]++;
    counts[SANDBOX_PAUSED] += counts[SANDBOX_RESUMING];
    counts[SANDBOX_RUNNING] += counts[SANDBOX_REBOOTING];
    counts[SANDBOX_FAILED] += counts[SANDBOX_RECOVERING];
    put_family(out, "ramet_sandboxes", "gauge", "Sandboxes by state.");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        g_string_append_printf(out, "ramet_sandboxes{state=\"%s\"} %d\n",
                               sandbox_state_name(shown[i]), counts[shown[i]]);
    put_gauge(out, "ramet_sandboxes_limit", "How many may run at once.",
              supervisor->config->max_sandboxes);

    put_gauge(out, "ramet_pool_ready", "VMs that are ready in the pool.",
              pool_totals(supervisor->pool).ready);
    put_gauge(out, "ramet_spare_vmms", "VMMs that have started and wait for a guest.",
              spares_totals(supervisor->spares).ready);

    put_family(out, "ramet_events_total", "counter", "Events by type.");
    for (int type = 0; type < EVENT_TYPE_COUNT; type++)
        g_string_append_printf(out, "ramet_events_total{type=\"%s\"} %lu\n", events_type_name(type),
                               events_count(supervisor->artifacts->events, type));
}

static void put_available(GString *out, struct reservations *reservations)
{
    uint64_t memory = reservations_measure(reservations, RESOURCE_MEMORY).available_bytes;
    uint64_t disk = reservations_measure(reservations, RESOURCE_DISK).available_bytes;

    put_gauge(out, "ramet_memory_available_bytes", "Available memory, before min_free_memory.",
              (int64_t)MIN(memory, INT64_MAX));
    put_gauge(out, "ramet_disk_available_bytes", "Available disk space, before min_free_disk.",
              (int64_t)MIN(disk, INT64_MAX));
}

static void put_cluster(GString *out, struct cluster *cluster)
{
    struct error ignored;

    put_gauge(out, "ramet_cluster_serving", "1 while this node has its lease.",
              cluster_check(cluster, &ignored) == 0);
    put_family(out, "ramet_s3_bytes_total", "counter",
               "Bytes of objects that have moved to and from S3.");
    g_string_append_printf(out,
                           "ramet_s3_bytes_total{direction=\"sent\"} "
                           "%lu\nramet_s3_bytes_total{direction=\"received\"} %lu\n",
                           cluster_s3_bytes(cluster, true), cluster_s3_bytes(cluster, false));
    put_family(out, "ramet_s3_requests_total", "counter", "Requests to S3, counting each try.");
    g_string_append_printf(out, "ramet_s3_requests_total %lu\n", cluster_s3_requests(cluster));
}

static int64_t resident_bytes(void)
{
    char text[128] = "";

    io_read_text(AT_FDCWD, "/proc/self/statm", text, sizeof(text));
    return g_ascii_strtoll(strchrnul(text, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

int handle_metrics(struct request *request, struct error *err)
{
    const struct service *service = request->service;
    GString *out = g_string_new(NULL);

    (void)err;
    put_family(out, "ramet_build_info", "gauge", "The daemon's version.");
    g_string_append(out, "ramet_build_info{version=\"" RAMET_VERSION "\"} 1\n");
    put_sandboxes(out, request->supervisor);
    put_available(out, request->artifacts->store->reservations);
    put_gauge(out, "ramet_http_connections", "Open connections.", service->connections);
    put_gauge(out, "ramet_http_streams", "Replies that are being streamed.", service->streams);
    put_gauge(out, "process_resident_memory_bytes", "The daemon's resident memory.",
              resident_bytes());
    if (service->cluster)
        put_cluster(out, service->cluster);
    put_requests(out, service->metrics);
    return reply_text(request, "text/plain; version=0.0.4; charset=utf-8", out);
}
