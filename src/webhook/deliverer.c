#include "webhook/deliverer.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "webhook/payload.h"
#include "webhook/post.h"

enum {
    MIN_ATTEMPTS = 4,
    FIRST_PAUSE_MS = 1000,
    MAX_PAUSE_MS = 30 * 1000,
    PATIENCE_MS = 3600 * 1000, /* how old an event may grow while its receiver is away */
    UNPLACED = -1,
};

struct deliverer {
    struct artifacts *artifacts;
    GHashTable *queues; /* by the webhook's id */
    int64_t latest;     /* the latest event when the webhooks were last listed */
    atomic_bool closing;
    GMutex lock; /* for waiting on `closed` */
    GCond closed;
};

/* One webhook's place in its events. While `thread` runs, only that uses the members after it. */
struct queue {
    struct deliverer *deliverer;
    char *id;
    struct events *events;
    atomic_bool is_done;
    GThread *thread;
    int64_t enabled_ms;
    int64_t seen;   /* the number of the last event that has been dealt with, or UNPLACED */
    json_t *cursor; /* its row of CATALOG_CURSORS */
};

static json_t *load_cursor(struct catalog *catalog, const char *id, struct error *err)
{
    json_t *row = catalog_get(catalog, CATALOG_CURSORS, id, err);

    if (row || err->kind != ERROR_NOT_FOUND)
        return row;
    return json_pack("{s:s, s:i, s:s, s:s, s:i, s:i, s:n}", "name", id, "seq", 0, "event", "",
                     "time", "", "delivered", 0, "dropped", 0, "error");
}

/* After a failure, the next daemon delivers some events again. */
static void store_cursor(const struct queue *queue)
{
    struct error ignored;

    catalog_put(queue->deliverer->artifacts->catalog, CATALOG_CURSORS, queue->cursor, false,
                &ignored);
}

static void count(struct queue *queue, const char *column, int64_t more)
{
    json_object_set_new(queue->cursor, column,
                        json_integer(json_get_int(queue->cursor, column) + more));
}

static void advance(struct queue *queue, const json_t *event)
{
    queue->seen = json_get_int(event, "seq");
    json_object_update_new(
        queue->cursor, json_pack("{s:I, s:s, s:s}", "seq", (json_int_t)queue->seen, "event",
                                 json_get_text(event, "id"), "time", json_get_text(event, "time")));
}

/*
 * Finds the cursor's place among the kept events. Where events could not be stored, the next daemon
 * gives their numbers out again. So the id decides, and failing that the time.
 */
static int place(struct queue *queue, struct error *err)
{
    json_decref(queue->cursor);
    queue->cursor = load_cursor(queue->deliverer->artifacts->catalog, queue->id, err);

    AUTO_JSON *kept =
        queue->cursor ? events_after(queue->events, &(int64_t){ 0 }, wait_for_ms(0), err) : NULL;
    if (!kept)
        return -1;

    g_autofree char *enabled = text_timestamp(queue->enabled_ms);
    const char *time = json_get_text(queue->cursor, "time");
    bool goes_on = strcmp(time, enabled) >= 0;
    int64_t gone = json_get_int(json_array_get(kept, 0), "count");
    const json_t *event;
    size_t i;

    queue->seen = goes_on ? MIN(gone, json_get_int(queue->cursor, "seq")) : gone;
    json_array_foreach (kept, i, event) {
        bool is_cursor =
            g_strcmp0(json_get_text(event, "id"), json_get_text(queue->cursor, "event")) == 0;

        if (json_get_text(event, "time") &&
            (is_cursor || strcmp(json_get_text(event, "time"), goes_on ? time : enabled) < 0))
            queue->seen = json_get_int(event, "seq");
    }
    return 0;
}

/* Returns false if the deliverer is closing. */
static bool pause_ms(struct deliverer *deliverer, int64_t ms)
{
    int64_t until_us = g_get_monotonic_time() + ms * G_TIME_SPAN_MILLISECOND;

    LOCKED(&deliverer->lock);
    while (!deliverer->closing && g_cond_wait_until(&deliverer->closed, &deliverer->lock, until_us))
        continue;
    return !deliverer->closing;
}

enum outcome { UNWANTED, DELIVERED, FAILED, BROKEN_OFF };

/* Reads the webhook and its key anew, so that a change or a removal applies to the next attempt. */
static enum outcome attempt(struct queue *queue, struct poster *poster, const json_t *event,
                            struct error *err)
{
    struct artifacts *artifacts = queue->deliverer->artifacts;
    AUTO_JSON *row = catalog_get(artifacts->catalog, CATALOG_WEBHOOKS, queue->id, err);
    const struct webhook webhook = webhook_of(row);
    AUTO(api_key_freep) struct api_key *key = NULL;
    AUTO_JSON *type = json_string(payload_type(event));

    if (!webhook.enabled || webhook.enabled_ms != queue->enabled_ms ||
        webhooks_find_key(artifacts, &webhook, &key, err) < 0)
        return BROKEN_OFF;
    if (!json_array_has(webhook.types, type))
        return UNWANTED;

    AUTO_JSON *payload = payload_of(event, webhook.tenant, PAYLOAD_FOR_WEBHOOK);
    g_autofree char *body = json_encode(payload, 0);
    if (poster_send(poster, &webhook, key, body, err) == 0)
        return DELIVERED;
    return queue->deliverer->closing ? BROKEN_OFF : FAILED;
}

static bool is_young(const json_t *event)
{
    g_autofree char *oldest = text_timestamp(clock_wall_ms() - PATIENCE_MS);

    return strcmp(json_get_text(event, "time"), oldest) > 0;
}

static enum outcome deliver(struct queue *queue, struct poster *poster, const json_t *event)
{
    struct error err;

    for (int64_t attempts = 1, ms = FIRST_PAUSE_MS;; attempts++, ms = MIN(2 * ms, MAX_PAUSE_MS)) {
        enum outcome outcome = attempt(queue, poster, event, &err);

        if (outcome != FAILED)
            return outcome;
        if (g_strcmp0(json_get_text(queue->cursor, "error"), err.message) != 0) {
            log_warn("webhook %s: %s", queue->id, err.message);
            json_object_set_new(queue->cursor, "error", json_text(err.message));
            store_cursor(queue);
        }
        if (attempts >= MIN_ATTEMPTS && (err.kind != ERROR_UNAVAILABLE || !is_young(event)))
            return FAILED;
        if (!pause_ms(queue->deliverer, ms))
            return BROKEN_OFF;
    }
}

/* Returns false if the event is still to be delivered. */
static bool deal_with(struct queue *queue, struct poster *poster, const json_t *event)
{
    if (!json_get_int(event, "seq")) {
        int64_t missed = json_get_int(event, "count");

        log_warn("webhook %s is too far behind, and misses %ld events", queue->id, missed);
        count(queue, "dropped", missed);
        queue->seen += missed;
        return true;
    }

    enum outcome outcome = queue->deliverer->closing ? BROKEN_OFF
                           : payload_type(event)     ? deliver(queue, poster, event)
                                                     : UNWANTED;
    if (outcome == BROKEN_OFF)
        return false;
    if (outcome == FAILED)
        log_warn("webhook %s: event %s is dropped", queue->id, json_get_text(event, "id"));
    if (outcome == DELIVERED)
        json_object_set_new(queue->cursor, "error", json_null());
    if (outcome != UNWANTED)
        count(queue, outcome == DELIVERED ? "delivered" : "dropped", 1);
    advance(queue, event);
    store_cursor(queue);
    return true;
}

static void catch_up(struct queue *queue)
{
    struct deliverer *deliverer = queue->deliverer;
    AUTO(poster_clear)
    struct poster poster = poster_new(deliverer->artifacts->config->network, &deliverer->closing);
    struct error ignored; /* the next poll tries again */

    if (queue->seen == UNPLACED && place(queue, &ignored) < 0)
        return;
    while (queue->seen < events_latest(queue->events)) {
        AUTO_JSON *news =
            events_after(queue->events, &(int64_t){ queue->seen }, wait_for_ms(0), &ignored);

        if (json_array_size(news) == 0)
            return;
        for (size_t i = 0; i < json_array_size(news); i++)
            if (!deal_with(queue, &poster, json_array_get(news, i)))
                return;
    }
}

static void *run_queue(void *data)
{
    struct queue *queue = data;

    catch_up(queue);
    queue->is_done = true;
    return NULL;
}

static void queue_free(void *data)
{
    struct queue *queue = data;

    if (queue->thread)
        g_thread_join(queue->thread);
    json_decref(queue->cursor);
    g_free(queue->id);
    g_free(queue);
}

/* Whether the queue has events to deal with, and no thread. Joins a thread that is done. */
static gboolean needs_thread(void *id G_GNUC_UNUSED, void *data, void *unused G_GNUC_UNUSED)
{
    struct queue *queue = data;

    if (queue->thread && queue->is_done)
        g_thread_join(TAKE(queue->thread));
    return !queue->thread && MAX(queue->seen, 0) < events_latest(queue->events);
}

static void tend(struct deliverer *deliverer, const struct webhook *webhook)
{
    struct queue *queue = g_hash_table_lookup(deliverer->queues, webhook->id);

    if (!queue) {
        queue = g_new0(struct queue, 1);
        queue->deliverer = deliverer;
        queue->id = g_strdup(webhook->id);
        queue->events = events_of(deliverer->artifacts->events, webhook->tenant);
        g_hash_table_insert(deliverer->queues, queue->id, queue);
    }
    if (!needs_thread(NULL, queue, NULL))
        return;
    if (queue->enabled_ms != webhook->enabled_ms)
        queue->seen = UNPLACED;
    queue->enabled_ms = webhook->enabled_ms;
    queue->is_done = false;
    queue->thread = g_thread_try_new("webhook", run_queue, queue, NULL);
}

/* `enabled` has each webhook's id, with whether it is enabled. */
static gboolean is_over(void *id, void *queue, void *enabled)
{
    return !((struct queue *)queue)->thread && !json_get_flag(enabled, id);
}

static void forget_others(struct deliverer *deliverer, json_t *enabled)
{
    struct catalog *catalog = deliverer->artifacts->catalog;
    struct error ignored;
    AUTO_JSON *cursors = catalog_list(catalog, CATALOG_CURSORS, &ignored);

    g_hash_table_foreach_remove(deliverer->queues, is_over, enabled);
    for (size_t i = 0; i < json_array_size(cursors); i++) {
        const char *id = json_get_text(json_array_get(cursors, i), "name");

        if (!json_object_get(enabled, id))
            catalog_delete(catalog, CATALOG_CURSORS, id, false, &ignored);
    }
}

void deliverer_poll(struct deliverer *deliverer)
{
    int64_t latest = events_latest(deliverer->artifacts->events);
    struct error ignored; /* the next poll tries again */

    if (!g_hash_table_find(deliverer->queues, needs_thread, NULL) && latest == deliverer->latest)
        return;

    AUTO_JSON *rows = catalog_list(deliverer->artifacts->catalog, CATALOG_WEBHOOKS, &ignored);
    AUTO_JSON *enabled = json_object();
    if (!rows)
        return;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const struct webhook webhook = webhook_of(json_array_get(rows, i));

        json_object_set_new(enabled, webhook.id, json_boolean(webhook.enabled));
        if (webhook.enabled)
            tend(deliverer, &webhook);
    }
    forget_others(deliverer, enabled);
    deliverer->latest = latest;
}

struct deliverer *deliverer_new(struct artifacts *artifacts)
{
    struct deliverer *deliverer = g_new0(struct deliverer, 1);

    deliverer->artifacts = artifacts;
    deliverer->queues = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, queue_free);
    return deliverer;
}

void deliverer_free(struct deliverer *deliverer)
{
    g_mutex_lock(&deliverer->lock);
    deliverer->closing = true;
    g_cond_broadcast(&deliverer->closed);
    g_mutex_unlock(&deliverer->lock);
    g_hash_table_unref(deliverer->queues);
    g_free(deliverer);
}

json_t *deliverer_describe(struct artifacts *artifacts, const char *id)
{
    struct error ignored;
    AUTO_JSON *cursor = load_cursor(artifacts->catalog, id, &ignored);

    return json_pack("{s:I, s:I, s:s?}", "delivered", (json_int_t)json_get_int(cursor, "delivered"),
                     "dropped", (json_int_t)json_get_int(cursor, "dropped"), "error",
                     json_get_text(cursor, "error"));
}
