#include "history/history.h"

#include "base/lock.h"
#include "base/log.h"

#include <sys/stat.h>

enum {
    BATCH_MS = 200,
    RETRY_MS = 2000,
    QUEUE_MAX_BYTES = 32 * 1024 * 1024,
    RESERVE_BYTES = 1024 * 1024,
    EVENT_MAX_BYTES = 16 * 1024,
};

struct write {
    enum { WRITE_SUMMARY, WRITE_STEP, WRITE_EVENT } type;
    char *owner;    /* a sandbox's id, or an event's tenant */
    int64_t number; /* of the step or the event */
    enum history_kind kind;
    int64_t kept;
    char *body;
};

static size_t size_of(const struct write *write)
{
    return sizeof(*write) + strlen(write->body);
}

static void write_free(void *data)
{
    struct write *write = data;

    g_free(write->owner);
    g_free(write->body);
    g_free(write);
}

static bool take_reserve(struct history *history, const char *tenant, size_t bytes)
{
    int64_t used = json_get_int(history->reserves_used, tenant);

    json_object_set_new(history->reserves_used, tenant, json_integer(used + (int64_t)bytes));
    return used < RESERVE_BYTES;
}

static bool enqueue(struct history *history, const char *tenant, struct write fields)
{
    struct write *write = g_memdup2(&fields, sizeof(fields));

    LOCKED(&history->lock);
    if (!history->database || (history->queued_bytes > QUEUE_MAX_BYTES &&
                               !take_reserve(history, tenant ? tenant : "", size_of(write)))) {
        write_free(write);
        return false;
    }
    history->queued_bytes += size_of(write);
    g_queue_push_tail(&history->queue, write);
    if (history->queue.length == 1)
        g_cond_signal(&history->changed);
    return true;
}

bool history_put_summary(struct history *history, const json_t *summary)
{
    return enqueue(history, json_get_text(summary, "key"),
                   (struct write){ .type = WRITE_SUMMARY,
                                   .owner = g_strdup(json_get_text(summary, "id")),
                                   .body = json_encode(summary, 0) });
}

bool history_put_step(struct history *history, const char *tenant, const char *id, int64_t step,
                      enum history_kind kind, const json_t *body)
{
    return enqueue(history, tenant,
                   (struct write){ .type = WRITE_STEP,
                                   .owner = g_strdup(id),
                                   .number = step,
                                   .kind = kind,
                                   .body = json_encode(body, 0) });
}

void history_put_event(struct history *history, const char *tenant, const json_t *event,
                       int64_t kept)
{
    AUTO_JSON *stored = json_copy((json_t *)event);

    if (json_dumpb(stored, NULL, 0, JSON_COMPACT) > EVENT_MAX_BYTES)
        json_object_del(stored, "labels");
    enqueue(history, json_get_text(event, "key"),
            (struct write){ .type = WRITE_EVENT,
                            .owner = g_strdup(tenant ? tenant : ""),
                            .number = json_get_int(event, "seq"),
                            .kept = kept,
                            .body = json_encode(stored, 0) });
}

static void apply(const struct history *history, struct transaction *transaction,
                  const struct write *write)
{
    if (write->type == WRITE_SUMMARY) {
        AUTO_JSON *summary = json_loads(write->body, 0, NULL);

        tables_put_summary(transaction, summary);
        tables_mark_unshared(transaction, write->owner, UNSHARED_URGENT);
    } else if (write->type == WRITE_STEP) {
        tables_put_step(transaction, write->owner, write->number, write->kind, 0, write->body);
        tables_mark_unshared(transaction, write->owner, UNSHARED_STEPS);
        if (history->config->sandbox_bytes)
            tables_trim(transaction, write->owner, history->config->sandbox_bytes);
    } else {
        transaction_run(transaction, "REPLACE INTO events VALUES (?, ?, ?)", "tit", write->owner,
                        write->number, write->body);
        transaction_run(transaction, "DELETE FROM events WHERE tenant = ? AND seq <= ?", "ti",
                        write->owner, write->number - write->kept);
    }
}

static int store(struct history *history, const GQueue *batch, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    for (const GList *item = batch->head; item && !transaction.failed; item = item->next)
        apply(history, &transaction, item->data);
    return transaction_commit(&transaction);
}

int history_flush(struct history *history, struct error *err)
{
    LOCKED(&history->writing);

    g_mutex_lock(&history->lock);
    GQueue batch = history->queue;
    size_t bytes = history->queued_bytes;
    g_queue_init(&history->queue);
    g_mutex_unlock(&history->lock);
    if (batch.length == 0)
        return 0;

    int result = store(history, &batch, err);
    if (result < 0 && !history->is_failing)
        log_warn("the history waits in memory: %s", err->message);
    history->is_failing = result < 0;
    if (result == 0) {
        g_queue_clear_full(&batch, write_free);
        history->new_bytes += (int64_t)bytes;
    }

    LOCKED(&history->lock);
    while (batch.length > 0)
        g_queue_push_head(&history->queue, g_queue_pop_tail(&batch));
    if (result == 0) {
        history->queued_bytes -= bytes;
        json_object_clear(history->reserves_used);
    }
    g_cond_signal(&history->changed);
    return result;
}

/* Waits for a write, and then `delay_ms` for more. Returns false when the history closes. */
static bool await_batch(struct history *history, int64_t delay_ms)
{
    LOCKED(&history->lock);

    while (history->queue.length == 0 && !history->closing)
        g_cond_wait(&history->changed, &history->lock);

    int64_t until_us = g_get_monotonic_time() + delay_ms * 1000;
    while (!history->closing && g_cond_wait_until(&history->changed, &history->lock, until_us))
        continue;
    return !history->closing;
}

static void *write_batches(void *data)
{
    struct error logged;

    for (int64_t delay_ms = BATCH_MS; await_batch(data, delay_ms);)
        delay_ms = history_flush(data, &logged) < 0 ? RETRY_MS : BATCH_MS;
    return NULL;
}

/* Returns the mark that was there. */
static bool mark_gap(struct history *history, bool has_gap)
{
    struct error ignored;
    TRANSACTION(transaction, history->database, &ignored);
    sqlite3_stmt *row = transaction_query(&transaction, "SELECT has_gap FROM daemon", "");
    bool had_gap = !transaction_step(&transaction, row) || sqlite3_column_int(row, 0);

    transaction_run(&transaction, "UPDATE daemon SET has_gap = ?", "i", (int64_t)has_gap);
    transaction_commit(&transaction);
    return had_gap;
}

uint64_t history_disk_bytes(int dir)
{
    static const char *const names[] = { HISTORY_FILE, HISTORY_FILE "-wal" };
    struct stat status;
    uint64_t bytes = 0;

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (fstatat(dir, names[i], &status, 0) == 0)
            bytes += (uint64_t)status.st_blocks * 512;
    return bytes;
}

struct history *history_open(int dir, const struct config_history *config, struct error *err)
{
    struct database *database = tables_open(dir, err);

    if (!database && err->kind == ERROR_UNSUPPORTED)
        return NULL;
    if (!database && err->kind == ERROR_DAMAGED) {
        log_warn(HISTORY_FILE " was damaged, so the history begins anew");
        database = tables_open(dir, err);
    }

    struct history *history = g_new0(struct history, 1);
    history->config = config;
    history->reserves_used = json_object();
    history->database = database;
    if (!database) {
        history->open_error = *err;
        log_warn("this daemon keeps no history: %s", err->message);
        return history;
    }
    history->has_gap = mark_gap(history, true);
    history->writer = g_thread_new("history", write_batches, history);
    return history;
}

void history_close(struct history *history)
{
    struct error logged;

    if (history->database) {
        g_mutex_lock(&history->lock);
        history->closing = true;
        g_cond_signal(&history->changed);
        g_mutex_unlock(&history->lock);
        g_thread_join(history->writer);
        if (history_flush(history, &logged) == 0 && history_is_on(history))
            mark_gap(history, false);
        database_close(history->database);
    }
    g_queue_clear_full(&history->queue, write_free);
    json_decref(history->reserves_used);
    g_cond_clear(&history->changed);
    g_mutex_clear(&history->lock);
    g_mutex_clear(&history->writing);
    g_free(history);
}

bool history_is_on(const struct history *history)
{
    return history->database && history->config->enabled;
}

int history_require(const struct history *history, struct error *err)
{
    return history->database ? 0
                             : error_set(err, ERROR_UNAVAILABLE, "this daemon keeps no history: %s",
                                         history->open_error.message);
}

json_t *history_events(struct history *history, const char *tenant)
{
    json_t *events = json_array();
    struct error ignored;

    if (!history->database)
        return events;

    TRANSACTION(transaction, history->database, &ignored);
    sqlite3_stmt *rows =
        transaction_query(&transaction, "SELECT body FROM events WHERE tenant = ? ORDER BY seq",
                          "t", tenant ? tenant : "");
    while (transaction_step(&transaction, rows))
        json_array_append_new(events, tables_json(rows, 0));
    return events;
}
