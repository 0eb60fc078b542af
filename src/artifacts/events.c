#include "artifacts/events.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "history/history.h"

#include <sys/eventfd.h>

static const char *const type_names[EVENT_TYPE_COUNT] = {
    [EVENT_CREATED] = "sandbox.created",
    [EVENT_FORKED] = "sandbox.forked",
    [EVENT_UPDATED] = "sandbox.updated",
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
    struct history *history;
    char *tenant; /* NULL for the events of all */
    GMutex lock;
    json_t *kept[EVENTS_KEPT]; /* a ring by event number; a kept event never changes */
    int64_t latest;
    uint64_t counts[EVENT_TYPE_COUNT];
    GQueue waiting;      /* the eventfds of the followers that wait */
    GHashTable *tenants; /* each tenant's own struct events, which lasts as long as this one */
};

static struct events *load(struct history *history, const char *tenant)
{
    struct events *events = g_new0(struct events, 1);
    AUTO_JSON *stored = history_events(history, tenant);
    json_t *event;
    size_t i;

    events->history = history;
    events->tenant = g_strdup(tenant);
    json_array_foreach (stored, i, event) {
        events->latest = MAX(events->latest, json_get_int(event, "seq"));
        json_decref(events->kept[events->latest % EVENTS_KEPT]);
        events->kept[events->latest % EVENTS_KEPT] = json_incref(event);
    }
    return events;
}

struct events *events_new(struct history *history)
{
    return load(history, NULL);
}

void events_free(struct events *events)
{
    for (size_t i = 0; i < COUNT_OF(events->kept); i++)
        json_decref(events->kept[i]);
    g_clear_pointer(&events->tenants, g_hash_table_unref);
    g_free(events->tenant);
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
        g_hash_table_insert(events->tenants, g_strdup(tenant), load(events->history, tenant));
    return g_hash_table_lookup(events->tenants, tenant);
}

static void append(struct events *events, enum event_type type, json_t *fields)
{
    json_t *event = json_pack("{s:i}", "seq", 0);

    json_object_update(event, fields);

    LOCKED(&events->lock);
    json_t **slot = &events->kept[++events->latest % EVENTS_KEPT];
    json_integer_set(json_object_get(event, "seq"), events->latest);
    json_decref(*slot);
    *slot = event;
    history_put_event(events->history, events->tenant, event, EVENTS_KEPT);
    events->counts[type]++;
    for (const GList *item = events->waiting.head; item; item = item->next)
        eventfd_write(GPOINTER_TO_INT(item->data), 1);
}

void events_emit(struct events *events, enum event_type type, json_t *fields)
{
    g_autofree char *now = text_timestamp(clock_wall_ms());
    g_autofree char *id = text_random_uuid();
    AUTO_JSON *logged = fields;
    AUTO_JSON *event =
        json_pack("{s:s, s:s, s:s}", "id", id, "time", now, "type", type_names[type]);
    const char *tenant = json_get_text(fields, "key");

    json_object_update(event, fields);
    json_object_del(logged, "labels");
    json_object_del(logged, "run");
    json_object_del(logged, "totals");
    log_line(type == EVENT_FAILED || type == EVENT_SUSPENDED ? "warn" : "info", logged, "%s",
             type_names[type]);
    append(events, type, event);
    if (tenant)
        append(events_of(events, tenant), type, event);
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

/* No number is given out before its event is stored, or the next daemon might use it again. */
static void store_all(struct events *events)
{
    struct error logged;

    history_flush(events->history, &logged);
}

int64_t events_latest(struct events *events)
{
    g_mutex_lock(&events->lock);
    int64_t latest = events->latest;
    g_mutex_unlock(&events->lock);

    store_all(events);
    return latest;
}

static void add_dropped(json_t *news, int64_t count)
{
    if (count > 0)
        json_array_append_new(
            news, json_pack("{s:s, s:I}", "type", "dropped", "count", (json_int_t)count));
}

static json_t *await_news(struct events *events, int64_t *seen, struct wait wait, struct error *err)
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
    int64_t first = MAX(*seen, events->latest - EVENTS_KEPT) + 1;

    /* A daemon whose disk was full may have left holes. */
    for (int64_t seq = first; seq <= events->latest; seq++) {
        json_t *event = events->kept[seq % EVENTS_KEPT];

        if (json_get_int(event, "seq") != seq)
            continue;
        add_dropped(news, seq - 1 - *seen);
        json_array_append(news, event);
        *seen = seq;
    }
    return news;
}

json_t *events_after(struct events *events, int64_t *seen, struct wait wait, struct error *err)
{
    json_t *news = await_news(events, seen, wait, err);

    if (news)
        store_all(events);
    return news;
}
