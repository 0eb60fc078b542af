#include "artifacts/events.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"

#include <sys/eventfd.h>

static const char *const type_names[EVENT_TYPE_COUNT] = {
    [EVENT_CREATED] = "sandbox.created",
    [EVENT_FORKED] = "sandbox.forked",
    [EVENT_PAUSED] = "sandbox.paused",
    [EVENT_RESUMED] = "sandbox.resumed",
    [EVENT_ADOPTED] = "sandbox.adopted",
    [EVENT_REBOOTED] = "sandbox.rebooted",
    [EVENT_ROLLED_BACK] = "sandbox.rolled_back",
    [EVENT_SUSPENDED] = "sandbox.suspended",
    [EVENT_CONTINUED] = "sandbox.continued",
    [EVENT_FAILED] = "sandbox.failed",
    [EVENT_REMOVED] = "sandbox.removed",
    [EVENT_SNAPSHOT_CREATED] = "snapshot.created",
    [EVENT_SNAPSHOT_REMOVED] = "snapshot.removed",
};

struct events {
    GMutex lock;
    json_t *kept[EVENTS_KEPT]; /* a ring by event number; a kept event never changes */
    int64_t latest;
    uint64_t counts[EVENT_TYPE_COUNT];
    GQueue waiting;      /* the eventfds of the followers that wait */
    GHashTable *tenants; /* each tenant's own struct events, which lasts as long as this one */
};

struct events *events_new(void)
{
    return g_new0(struct events, 1);
}

void events_free(struct events *events)
{
    for (size_t i = 0; i < COUNT_OF(events->kept); i++)
        json_decref(events->kept[i]);
    g_clear_pointer(&events->tenants, g_hash_table_unref);
    g_free(events);
}

static void free_tenants_events(void *events)
{
    events_free(events);
}

struct events *events_of(struct events *events, const char *tenant)
{
    if (!tenant)
        return events;

    LOCKED(&events->lock);
    if (!events->tenants)
        events->tenants =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_tenants_events);
    if (!g_hash_table_contains(events->tenants, tenant))
        g_hash_table_insert(events->tenants, g_strdup(tenant), events_new());
    return g_hash_table_lookup(events->tenants, tenant);
}

static void append(struct events *events, enum event_type type, const char *time, json_t *fields)
{
    json_t *event = json_pack("{s:i, s:s, s:s}", "seq", 0, "time", time, "type", type_names[type]);

    json_object_update(event, fields);

    LOCKED(&events->lock);
    json_t **slot = &events->kept[++events->latest % EVENTS_KEPT];
    json_integer_set(json_object_get(event, "seq"), events->latest);
    json_decref(*slot);
    *slot = event;
    events->counts[type]++;
    for (const GList *item = events->waiting.head; item; item = item->next)
        eventfd_write(GPOINTER_TO_INT(item->data), 1);
}

void events_emit(struct events *events, enum event_type type, json_t *fields)
{
    g_autofree char *now = text_timestamp(clock_wall_ms());
    const char *tenant = json_get_text(fields, "key");

    log_line(type == EVENT_FAILED || type == EVENT_SUSPENDED ? "warn" : "info", fields, "%s",
             type_names[type]);
    append(events, type, now, fields);
    if (tenant)
        append(events_of(events, tenant), type, now, fields);
    json_decref(fields);
}

const char *events_type_name(enum event_type type)
{
    return type_names[type];
}

uint64_t events_count(struct events *events, enum event_type type)
{
    LOCKED(&events->lock);
    return events->counts[type];
}

int64_t events_latest(struct events *events)
{
    LOCKED(&events->lock);
    return events->latest;
}

json_t *events_after(struct events *events, int64_t *seen, struct wait wait, struct error *err)
{
    AUTO(closep) int wake = eventfd(0, EFD_CLOEXEC);

    if (wake < 0) {
        error_sys(err, errno, "create an eventfd");
        return NULL;
    }

    LOCKED(&events->lock);
    if (*seen >= events->latest) {
        g_queue_push_tail(&events->waiting, GINT_TO_POINTER(wake));
        g_mutex_unlock(&events->lock);
        int result = wait_fd(wait, wake, POLLIN, err);
        g_mutex_lock(&events->lock);
        g_queue_remove(&events->waiting, GINT_TO_POINTER(wake));
        if (result < 0)
            return NULL;
    }

    json_t *news = json_array();
    int64_t dropped = events->latest - EVENTS_KEPT - *seen;
    if (dropped > 0) {
        json_array_append_new(
            news, json_pack("{s:s, s:I}", "type", "dropped", "count", (json_int_t)dropped));
        *seen += dropped;
    }
    while (*seen < events->latest)
        json_array_append(news, events->kept[++*seen % EVENTS_KEPT]);
    return news;
}
