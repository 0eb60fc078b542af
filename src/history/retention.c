#include "history/retention.h"

#include "base/wait.h"

enum {
    PERIOD_MIN_MS = 1000,
    PERIOD_MAX_MS = 60 * 1000,
    BATCH = 64,

    /* A sandbox is given this long to note its own end. */
    END_GRACE_MS = 30 * 1000,
};

/* A sandbox counts as at least 32 KiB, so the size also limits how many there are. */
#define COST "MAX(MAX(bytes, shared_bytes) + summary_bytes, 32768)"
#define IS_LEAF "NOT EXISTS (SELECT 1 FROM sandboxes AS child WHERE child.base = sandboxes.id)"

bool retention_is_due(const struct history *history, int64_t last_ms)
{
    const struct config_history *config = history->config;

    return history->database &&
           (clock_monotonic_ms() - last_ms >=
                CLAMP(config->keep_ms / 2, PERIOD_MIN_MS, PERIOD_MAX_MS) ||
            (config->max_bytes && history->new_bytes > config->max_bytes / 16));
}

/* Returns {FIRST COLUMN: second column} for up to `most` rows whose first is no key of `except`. */
static json_t *collect(struct transaction *transaction, sqlite3_stmt *rows, const json_t *except,
                       size_t most)
{
    AUTO_JSON *found = json_object();

    while (json_object_size(found) < most && transaction_step(transaction, rows))
        if (!json_object_get(except, tables_text(rows, 0)))
            json_object_set_new(found, tables_text(rows, 0),
                                json_integer(sqlite3_column_int64(rows, 1)));
    return transaction->failed ? NULL : TAKE(found);
}

/* Ends the histories of sandboxes that were lost with a node, or that ended unseen. */
static int close_orphans(struct history *history, const json_t *live, int64_t listed_ms,
                         struct error *err)
{
    TRANSACTION(transaction, history->database, err);
    AUTO_JSON *orphans = json_array();
    sqlite3_stmt *rows = transaction_query(
        &transaction, "SELECT id, summary FROM sandboxes WHERE ended_ms = 0 AND changed_ms < ?",
        "i", listed_ms - END_GRACE_MS);
    json_t *summary;
    size_t i;

    while (transaction_step(&transaction, rows))
        if (!json_object_get(live, tables_text(rows, 0)))
            json_array_append_new(orphans, tables_json(rows, 1));
    json_array_foreach (orphans, i, summary) {
        json_object_update_new(summary,
                               json_pack("{s:s, s:s, s:I}", "state", "removed", "reason",
                                         RETENTION_END_UNKNOWN, "ended_ms", (json_int_t)listed_ms));
        tables_put_summary(&transaction, summary);
        tables_mark_unshared(&transaction, json_get_text(summary, "id"), UNSHARED_STEPS);
    }
    return transaction_commit(&transaction);
}

static bool is_leaf(struct history *history, const char *id)
{
    struct error ignored;
    TRANSACTION(transaction, history->database, &ignored);

    return transaction_step(&transaction,
                            transaction_query(&transaction,
                                              "SELECT 1 FROM sandboxes WHERE id = ? AND " IS_LEAF,
                                              "t", id));
}

static int drop(struct history *history, const char *id, struct error *err)
{
    if (history->share && history->share->drop(history->share, id, err) < 0)
        return -1;

    TRANSACTION(transaction, history->database, err);
    transaction_run(&transaction, "DELETE FROM sandboxes WHERE id = ?", "t", id);
    transaction_run(&transaction, "DELETE FROM steps WHERE sandbox = ?", "t", id);
    return transaction_commit(&transaction);
}

/* A child's steps have higher numbers than its parent's, so children come first. */
static json_t *list_expired(struct history *history, const json_t *pinned, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    return collect(&transaction,
                   transaction_query(&transaction,
                                     "SELECT id, 0 FROM sandboxes WHERE ended_ms BETWEEN 1 AND ?"
                                     " ORDER BY base_step DESC",
                                     "i", clock_wall_ms() - history->config->keep_ms),
                   pinned, SIZE_MAX);
}

static int drop_expired(struct history *history, const json_t *pinned, struct error *err)
{
    AUTO_JSON *expired = list_expired(history, pinned, err);
    const char *id;
    json_t *unused;

    json_object_foreach (expired, id, unused)
        if (is_leaf(history, id) && drop(history, id, err) < 0)
            return -1;
    return expired ? 0 : -1;
}

static json_t *measure_tenants(struct history *history, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    return collect(&transaction,
                   transaction_query(&transaction,
                                     "SELECT tenant, SUM(" COST ") FROM sandboxes GROUP BY tenant",
                                     ""),
                   NULL, SIZE_MAX);
}

/* Returns the tenant that has the most, or NULL if all together are within the limit. */
static const char *find_excess(const struct history *history, json_t *usage)
{
    const char *largest = NULL;
    int64_t total = 0;
    const char *tenant;
    json_t *bytes;

    json_object_foreach (usage, tenant, bytes) {
        total += json_integer_value(bytes);
        if (!largest || json_integer_value(bytes) > json_get_int(usage, largest))
            largest = tenant;
    }
    return total > history->config->max_bytes ? largest : NULL;
}

static json_t *list_oldest(struct history *history, const char *tenant, const json_t *pinned,
                           struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    return collect(&transaction,
                   transaction_query(&transaction,
                                     "SELECT id, " COST " FROM sandboxes WHERE tenant = ?"
                                     " AND ended_ms > 0 AND " IS_LEAF " ORDER BY ended_ms",
                                     "t", tenant),
                   pinned, BATCH);
}

static json_t *find_largest(struct history *history, const char *tenant, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    return collect(
        &transaction,
        transaction_query(&transaction,
                          "SELECT id, MAX(bytes, shared_bytes) AS size FROM sandboxes"
                          " WHERE tenant = ? AND size > 32768 ORDER BY size DESC LIMIT 1",
                          "t", tenant),
        NULL, 1);
}

/* Halves the tenant's largest history. Returns how many bytes that has freed. */
static int64_t halve_largest(struct history *history, const char *tenant, struct error *err)
{
    AUTO_JSON *largest = find_largest(history, tenant, err);
    const char *id = json_object_iter_key(json_object_iter(largest));

    if (!id)
        return largest ? 0 : -1;
    if (history->share && history->share->fetch(history->share, id, err) < 0)
        return -1;

    TRANSACTION(transaction, history->database, err);
    int64_t half = json_get_int(largest, id) / 2;
    tables_trim(&transaction, id, half);
    transaction_run(&transaction, "UPDATE sandboxes SET shared_bytes = 0 WHERE id = ?", "t", id);
    tables_mark_unshared(&transaction, id, UNSHARED_STEPS);
    return transaction_commit(&transaction) < 0 ? -1 : half;
}

/* Frees some of what `tenant` has, and updates `usage`. */
static int relieve(struct history *history, const char *tenant, json_t *usage, const json_t *pinned,
                   struct error *err)
{
    AUTO_JSON *oldest = list_oldest(history, tenant, pinned, err);
    json_t *used = json_object_get(usage, tenant);
    const char *id;
    json_t *bytes;

    if (!oldest)
        return -1;
    json_object_foreach (oldest, id, bytes) {
        if (find_excess(history, usage) != tenant)
            return 0;
        if (drop(history, id, err) < 0)
            return -1;
        json_integer_set(used, json_integer_value(used) - json_integer_value(bytes));
    }
    if (json_object_size(oldest) > 0)
        return 0;

    int64_t freed = halve_largest(history, tenant, err);
    if (freed < 0)
        return -1;
    /* The other tenants do not pay for what this one cannot give up. */
    return json_integer_set(used, freed ? json_integer_value(used) - freed : 0);
}

int retention_apply(struct history *history, const json_t *live, int64_t listed_ms,
                    const json_t *pinned, struct error *err)
{
    history->new_bytes = 0;
    if (close_orphans(history, live, listed_ms, err) < 0 || drop_expired(history, pinned, err) < 0)
        return -1;
    if (!history->config->max_bytes)
        return 0;

    AUTO_JSON *usage = measure_tenants(history, err);
    for (const char *tenant; (tenant = find_excess(history, usage));)
        if (relieve(history, tenant, usage, pinned, err) < 0)
            return -1;
    return usage ? 0 : -1;
}
