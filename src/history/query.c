#include "history/query.h"

#include "base/tenant.h"
#include "history/commands.h"

enum { MIN_PREFIX = 6, ID_BYTES = 32, SPANS_AT_ONCE = 64 };

static json_t *summary_of(sqlite3_stmt *row)
{
    json_t *summary = tables_json(row, 0);

    json_object_set_new(summary, "last_step", json_integer(sqlite3_column_int64(row, 1)));
    return summary;
}

static json_t *first_summary(struct transaction *transaction, sqlite3_stmt *rows,
                             const char *reference)
{
    json_t *summary = transaction_step(transaction, rows) ? summary_of(rows) : NULL;

    if (!summary && !transaction->failed)
        error_set(transaction->err, ERROR_NOT_FOUND,
                  "sandbox '%.100s' was not found, or its history has expired; see: ramet ls -a",
                  reference);
    return summary;
}

json_t *query_summary(struct history *history, const char *id, struct error *err)
{
    if (history_require(history, err) < 0)
        return NULL;

    TRANSACTION(transaction, history->database, err);
    return first_summary(&transaction,
                         transaction_query(&transaction,
                                           "SELECT summary, last_step FROM sandboxes WHERE id = ?",
                                           "t", id),
                         id);
}

json_t *query_find(struct history *history, const char *reference, struct error *err)
{
    g_autofree char *tenant = tenant_of(reference);
    const char *plain = tenant_unqualified(reference);

    if (history_require(history, err) < 0)
        return NULL;

    TRANSACTION(transaction, history->database, err);
    json_t *named = first_summary(
        &transaction,
        transaction_query(&transaction,
                          "SELECT summary, last_step FROM sandboxes WHERE name = ? AND name != ''"
                          " ORDER BY created_ms DESC LIMIT 1",
                          "t", reference),
        reference);
    if (named || strlen(plain) < MIN_PREFIX)
        return named;

    sqlite3_stmt *rows = transaction_query(
        &transaction,
        "SELECT summary, last_step FROM sandboxes WHERE id >= ?1 AND id < ?1 || 'g'"
        " AND (NOT ?2 OR +tenant = ?3) LIMIT 2",
        "tit", plain, (int64_t)(tenant != NULL), tenant ? tenant : "");
    AUTO_JSON *found = first_summary(&transaction, rows, reference);
    if (!found || !transaction_step(&transaction, rows))
        return TAKE(found);
    error_set(err, ERROR_INVALID, "several sandboxes have an id that starts with '%.100s'", plain);
    return NULL;
}

int64_t query_ended(struct history *history, const char *tenant,
                    bool (*visit)(void *data, json_t *summary), void *data, struct error *err)
{
    int64_t left = 0;

    if (history_require(history, err) < 0)
        return -1;

    TRANSACTION(transaction, history->database, err);
    sqlite3_stmt *rows =
        tenant ? transaction_query(&transaction,
                                   "SELECT summary, last_step FROM sandboxes"
                                   " WHERE tenant = ? AND ended_ms > 0 ORDER BY ended_ms DESC",
                                   "t", tenant)
               : transaction_query(&transaction,
                                   "SELECT summary, last_step FROM sandboxes"
                                   " WHERE ended_ms > 0 ORDER BY ended_ms DESC",
                                   "");
    while (transaction_step(&transaction, rows)) {
        AUTO_JSON *summary = left ? NULL : summary_of(rows);

        left += left || (summary && !visit(data, summary));
    }
    return transaction.failed ? -1 : left;
}

/* The steps above `low` up to `high`, which one sandbox gives to a history. */
struct span {
    char id[ID_BYTES];
    int64_t low;
    int64_t high; /* INT64_MAX for the sandbox whose history it is */
    int64_t kept; /* the steps above this one up to `dropped` are gone */
    int64_t dropped;
    bool ended;
    bool is_behind; /* the cluster has steps that this host lacks */
};

struct reading {
    struct history *history;
    const struct page_request *request;
    struct span next; /* the next ancestor, of which only `id` and `high` are set */
    json_t *steps;    /* in the order of reading, and one more than the limit at most */
};

static bool is_full(const struct reading *reading)
{
    return json_array_size(reading->steps) > reading->request->limit;
}

static bool has_ancestors(const struct reading *reading)
{
    return reading->next.id[0] && reading->next.high > reading->request->after;
}

/* Adds up to `most` spans that the request overlaps, the latest first. */
static int add_spans(struct reading *reading, GArray *spans, guint most, struct error *err)
{
    TRANSACTION(transaction, reading->history->database, err);

    while (has_ancestors(reading) && spans->len < most) {
        struct span span = reading->next;
        sqlite3_stmt *row =
            transaction_query(&transaction,
                              "SELECT base, base_step, kept, dropped, ended_ms, imported < serial,"
                              " last_step FROM sandboxes WHERE id = ?",
                              "t", span.id);

        reading->next = (struct span){ 0 };
        if (transaction_step(&transaction, row) && sqlite3_column_int64(row, 1) < span.high) {
            g_strlcpy(reading->next.id, tables_text(row, 0), sizeof(reading->next.id));
            span.low = reading->next.high = sqlite3_column_int64(row, 1);
            span.kept = sqlite3_column_int64(row, 2);
            span.dropped = sqlite3_column_int64(row, 3);
            span.ended = sqlite3_column_int64(row, 4) > 0;
            span.is_behind = sqlite3_column_int(row, 5);
            /* An ancestor's node may have been lost before it published the last of them. */
            if (span.high < INT64_MAX && !span.dropped &&
                sqlite3_column_int64(row, 6) < span.high) {
                span.kept = sqlite3_column_int64(row, 6);
                span.dropped = span.high;
            }
        } else if (span.high < INT64_MAX) {
            span.dropped = span.high;
        }
        if (span.low + 1 < reading->request->before)
            g_array_append_val(spans, span);
    }
    return transaction.failed ? -1 : 0;
}

static void add_numbers(struct transaction *transaction, sqlite3_stmt *rows, GArray *numbers)
{
    while (transaction_step(transaction, rows))
        g_array_append_vals(numbers, &(int64_t){ sqlite3_column_int64(rows, 0) }, 1);
}

/* Each kind is read from an index by itself, so a rare kind costs no more than a common one. */
static void find_numbers(struct transaction *transaction, const struct page_request *request,
                         const struct span *span, int64_t count, GArray *numbers)
{
#define RANGE "SELECT step FROM steps WHERE sandbox = ?1 AND step > ?2 AND step <= ?3 "
    static const char *const of_all[] = { RANGE "ORDER BY step DESC LIMIT ?4",
                                          RANGE "ORDER BY step LIMIT ?4" };
    static const char *const of_kind[] = { RANGE "AND kind = ?5 ORDER BY step DESC LIMIT ?4",
                                           RANGE "AND kind = ?5 ORDER BY step LIMIT ?4" };
#undef RANGE
    int64_t low = MAX(span->low, request->after);
    int64_t high = MIN(span->high, request->before - 1);
    int64_t gap = MIN(span->dropped, span->high);

    if (!request->kinds)
        add_numbers(transaction,
                    transaction_query(transaction, of_all[request->forward], "tiii", span->id, low,
                                      high, count),
                    numbers);
    for (int64_t kind = 0; kind < STEP_KIND_COUNT; kind++)
        if (request->kinds & (1U << kind))
            add_numbers(transaction,
                        transaction_query(transaction, of_kind[request->forward], "tiiii", span->id,
                                          low, high, count, kind),
                        numbers);
    if (gap > MAX(span->kept, low) && gap <= high &&
        (!request->kinds || (request->kinds & (1U << STEP_GAP))))
        g_array_append_val(numbers, gap);
}

/* What a command did after a fork is no part of the child's history. */
static void settle_state(const struct span *span, enum history_kind kind, json_t *step)
{
    bool is_running = g_strcmp0(json_get_text(step, "state"), "running") == 0;

    if (kind == STEP_COMMAND && span->high < INT64_MAX &&
        (is_running || json_get_int(step, "until") >= span->high)) {
        commands_strip_end(step);
        json_object_set_new(step, "state", json_string("continued"));
    } else if (is_running && span->ended) {
        json_object_set_new(step, "state", json_string("unknown"));
    }
    json_object_del(step, "until");
}

/* A number without a row stands for the steps that have been dropped. */
static json_t *read_step(struct transaction *transaction, const struct span *span, int64_t number)
{
    sqlite3_stmt *row = transaction_query(
        transaction, "SELECT kind, body FROM steps WHERE sandbox = ? AND step = ?", "ti", span->id,
        number);
    bool found = transaction_step(transaction, row);
    enum history_kind kind = found ? (enum history_kind)sqlite3_column_int(row, 0) : STEP_GAP;
    json_t *step = json_pack("{s:I, s:s, s:n, s:s}", "step", (json_int_t)number, "kind",
                             history_kind_name(kind), "time", "sandbox", span->id);

    if (found)
        json_object_update_new(step, tables_json(row, 1));
    else
        json_object_set_new(
            step, "reason",
            json_sprintf("steps %ld to %ld are no longer kept", span->kept + 1, number));
    settle_state(span, kind, step);
    return step;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static int read_span(struct reading *reading, const struct span *span, struct error *err)
{
    const struct page_request *request = reading->request;
    struct history_share *share = reading->history->share;
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(int64_t));

    if (span->is_behind && share && share->fetch(share, span->id, err) < 0)
        return error_wrap(err, "fetch the history of sandbox %s", span->id);

    TRANSACTION(transaction, reading->history->database, err);
    find_numbers(&transaction, request, span,
                 (int64_t)(request->limit + 1 - json_array_size(reading->steps)), numbers);
    g_array_sort(numbers, compare_numbers);
    for (guint i = 0; i < numbers->len && !is_full(reading); i++)
        json_array_append_new(
            reading->steps, read_step(&transaction, span,
                                      g_array_index(numbers, int64_t,
                                                    request->forward ? i : numbers->len - 1 - i)));
    return transaction.failed ? -1 : 0;
}

json_t *query_page(struct history *history, const char *id, const struct page_request *request,
                   bool *more, struct error *err)
{
    AUTO_JSON *steps = json_array();
    struct reading reading = { history, request, { .high = INT64_MAX }, steps };
    g_autoptr(GArray) spans = g_array_new(FALSE, FALSE, sizeof(struct span));

    if (history_require(history, err) < 0)
        return NULL;
    g_strlcpy(reading.next.id, id, sizeof(reading.next.id));
    while (has_ancestors(&reading) && !is_full(&reading)) {
        if (add_spans(&reading, g_array_set_size(spans, 0),
                      request->forward ? G_MAXUINT : SPANS_AT_ONCE, err) < 0)
            return NULL;
        for (guint i = 0; i < spans->len && !is_full(&reading); i++)
            if (read_span(
                    &reading,
                    &g_array_index(spans, struct span, request->forward ? spans->len - 1 - i : i),
                    err) < 0)
                return NULL;
    }

    json_t *page = json_array();
    size_t count = MIN(json_array_size(steps), request->limit);
    for (size_t i = 0; i < count; i++)
        json_array_append(page, json_array_get(steps, request->forward ? i : count - 1 - i));
    *more = is_full(&reading);
    return page;
}

json_t *query_running(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);
    AUTO_JSON *running = json_object();
    sqlite3_stmt *rows = transaction_query(&transaction,
                                           "SELECT step, body FROM steps INDEXED BY steps_running "
                                           "WHERE sandbox = ? AND " STEP_IS_RUNNING,
                                           "t", id);

    while (transaction_step(&transaction, rows))
        json_object_set_new(running, tables_text(rows, 0), tables_json(rows, 1));
    return transaction.failed ? NULL : TAKE(running);
}
