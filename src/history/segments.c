/*
 * A step's `segment` is the serial of the segment that has it, 0 if it has changed since, and -1
 * from segments_prepare until segments_confirm.
 */
#include "history/segments.h"

#include "history/retention.h"

enum { ABSORBED_MAX_BYTES = 2 * 1024 * 1024 };

json_t *segments_list_unshared(struct history *history, bool urgent, struct error *err)
{
    TRANSACTION(transaction, history->database, err);
    AUTO_JSON *ids = json_array();
    sqlite3_stmt *rows = transaction_query(
        &transaction, "SELECT id FROM sandboxes WHERE unshared != 0 AND unshared >= ?", "i",
        (int64_t)(urgent ? UNSHARED_URGENT : UNSHARED_SENDING));

    while (transaction_step(&transaction, rows))
        json_array_append_new(ids, json_string(tables_text(rows, 0)));
    return transaction.failed ? NULL : TAKE(ids);
}

int segments_hurry(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    transaction_run(&transaction,
                    "UPDATE sandboxes SET unshared = ? WHERE id = ? AND unshared != 0", "it",
                    (int64_t)UNSHARED_URGENT, id);
    return transaction_commit(&transaction);
}

/* The summary is in a column of its own. */
static void put_head(struct transaction *transaction, const char *id, const json_t *head)
{
    g_autofree char *segments = json_encode(json_object_get(head, "segments"), 0);

    transaction_run(transaction,
                    "UPDATE sandboxes SET serial = ?2, head = ?3, shared_bytes = ?4,"
                    " last_step = MAX(last_step, ?5) WHERE id = ?1 AND serial <= ?2",
                    "titii", id, json_get_int(head, "serial"), segments,
                    json_get_int(head, "bytes"), json_get_int(head, "last_step"));
}

static bool has_unshared_end(struct transaction *transaction, const char *id)
{
    sqlite3_stmt *row = transaction_query(
        transaction, "SELECT 1 FROM steps WHERE sandbox = ? AND kind = ? AND segment <= 0", "ti",
        id, (int64_t)STEP_END);

    return transaction_step(transaction, row);
}

static bool tells_of_end(const json_t *summary)
{
    return json_get_int(summary, "ended_ms") &&
           g_strcmp0(json_get_text(summary, "reason"), RETENTION_END_UNKNOWN) != 0;
}

/* Of two summaries, the later is the one with the end, or else the one with more steps. */
static void take_head(struct transaction *transaction, const json_t *head)
{
    const json_t *summary = json_object_get(head, "summary");
    const char *id = json_get_text(summary, "id");
    sqlite3_stmt *row = transaction_query(
        transaction, "SELECT serial, last_step + (unshared != 0) FROM sandboxes WHERE id = ?", "t",
        id);
    bool known = transaction_step(transaction, row);

    if (!id || (known && sqlite3_column_int64(row, 0) >= json_get_int(head, "serial")))
        return;
    if (!known || (sqlite3_column_int64(row, 1) <= json_get_int(head, "last_step") &&
                   (tells_of_end(summary) || !has_unshared_end(transaction, id))))
        tables_put_summary(transaction, summary);
    put_head(transaction, id, head);
    if (json_get_int(head, "dropped"))
        tables_drop_steps(transaction, id, json_get_int(head, "kept"),
                          json_get_int(head, "dropped"));
}

int segments_take_heads(struct history *history, const json_t *heads, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    for (size_t i = 0; i < json_array_size(heads); i++)
        take_head(&transaction, json_array_get(heads, i));
    return transaction_commit(&transaction);
}

int segments_forget_head(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    transaction_run(&transaction,
                    "UPDATE sandboxes SET serial = 0, imported = 0, head = '' WHERE id = ?", "t",
                    id);
    transaction_run(&transaction, "UPDATE steps SET segment = 0 WHERE sandbox = ? AND segment > 0",
                    "t", id);
    return transaction_commit(&transaction);
}

int segments_has_unshared_end(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);
    bool found = has_unshared_end(&transaction, id);

    return transaction.failed ? -1 : found;
}

/* A dropped step may have replaced a published one, so all segments count as missing. */
int segments_drop_unshared(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    transaction_run(&transaction, "DELETE FROM steps WHERE sandbox = ? AND segment <= 0", "t", id);
    transaction_run(&transaction,
                    "UPDATE sandboxes SET unshared = 0, serial = 0, imported = 0, last_step ="
                    " IFNULL((SELECT MAX(step) FROM steps WHERE sandbox = ?1), base_step)"
                    " WHERE id = ?1 AND unshared != 0",
                    "t", id);
    return transaction_commit(&transaction);
}

json_t *segments_list_missing(struct history *history, const char *id, struct error *err)
{
    TRANSACTION(transaction, history->database, err);
    sqlite3_stmt *row = transaction_query(
        &transaction, "SELECT head, imported FROM sandboxes WHERE id = ? AND imported < serial",
        "t", id);
    AUTO_JSON *segments = transaction_step(&transaction, row) ? tables_json(row, 0) : NULL;
    AUTO_JSON *missing = json_array();
    json_t *segment;
    size_t i;

    json_array_foreach (segments, i, segment)
        if (json_get_int(segment, "serial") > sqlite3_column_int64(row, 1))
            json_array_append(missing, segment);
    return transaction.failed ? NULL : TAKE(missing);
}

/* The contents are [[step, kind, body as a text], ...]. */
int segments_take(struct history *history, const char *id, const json_t *segment, GBytes *contents,
                  struct error *err)
{
    int64_t serial = json_get_int(segment, "serial");
    AUTO_JSON *steps =
        contents ? json_loadb(g_bytes_get_data(contents, NULL), g_bytes_get_size(contents), 0, NULL)
                 : json_pack("[[I, i, s]]", (json_int_t)json_get_int(segment, "last"), STEP_GAP,
                             "{\"reason\":\"steps up to this one are missing from the bucket\"}");
    json_t *item;
    size_t i;

    TRANSACTION(transaction, history->database, err);
    json_array_foreach (steps, i, item) {
        json_int_t step;
        int kind;
        const char *body;

        if (json_unpack(item, "[I, i, s]", &step, &kind, &body) == 0)
            tables_put_step(&transaction, id, step, (enum history_kind)kind, serial, body);
    }
    transaction_run(&transaction, "UPDATE sandboxes SET imported = MAX(imported, ?) WHERE id = ?",
                    "it", serial, id);
    return transaction_commit(&transaction);
}

void publication_clear(struct publication *publication)
{
    json_decref(publication->head);
    json_decref(publication->obsolete);
    g_clear_pointer(&publication->contents, g_bytes_unref);
}

static json_t *next_head(struct transaction *transaction, const char *id)
{
    sqlite3_stmt *row = transaction_query(transaction,
                                          "SELECT serial + 1, summary, last_step, kept, dropped, "
                                          "bytes, head FROM sandboxes WHERE id = ?",
                                          "t", id);

    if (!transaction_step(transaction, row))
        return NULL;

    json_t *segments = tables_json(row, 6);
    return json_pack("{s:I, s:o, s:I, s:I, s:I, s:I, s:o}", "serial", sqlite3_column_int64(row, 0),
                     "summary", tables_json(row, 1), "last_step", sqlite3_column_int64(row, 2),
                     "kept", sqlite3_column_int64(row, 3), "dropped", sqlite3_column_int64(row, 4),
                     "bytes", sqlite3_column_int64(row, 5), "segments",
                     segments ? segments : json_array());
}

/* Takes out of the head the segments that the new one absorbs, and those whose steps are dropped.
 */
static void retire_segments(struct transaction *transaction, const char *id,
                            struct publication *publication)
{
    const json_t *head = publication->head;
    json_t *segments = json_object_get(head, "segments");
    sqlite3_stmt *row = transaction_query(
        transaction, "SELECT SUM(bytes) FROM steps WHERE sandbox = ? AND segment <= 0", "t", id);
    int64_t new_bytes = transaction_step(transaction, row) ? sqlite3_column_int64(row, 0) : 0;
    int64_t first_absorbed = INT64_MAX;

    for (size_t i = json_array_size(segments); i-- > 0;) {
        json_t *segment = json_array_get(segments, i);
        int64_t bytes = json_get_int(segment, "bytes");

        if (i + 1 == json_array_size(segments) && bytes <= MIN(2 * new_bytes, ABSORBED_MAX_BYTES)) {
            first_absorbed = json_get_int(segment, "serial");
            new_bytes += bytes;
        } else if (json_get_int(segment, "first") <= json_get_int(head, "kept") ||
                   json_get_int(segment, "last") > json_get_int(head, "dropped")) {
            continue;
        }
        json_array_append(publication->obsolete, segment);
        json_array_remove(segments, i);
    }
    transaction_run(transaction, "UPDATE steps SET segment = -1 WHERE sandbox = ? AND segment >= ?",
                    "ti", id, first_absorbed);
    transaction_run(transaction, "UPDATE steps SET segment = -1 WHERE sandbox = ? AND segment = 0",
                    "t", id);
}

static void add_segment(struct transaction *transaction, const char *id,
                        struct publication *publication)
{
    sqlite3_stmt *rows = transaction_query(
        transaction,
        "SELECT step, kind, body FROM steps WHERE sandbox = ? AND segment = -1 ORDER BY +step", "t",
        id);
    AUTO_JSON *steps = json_array();

    while (transaction_step(transaction, rows))
        json_array_append_new(steps, json_pack("[I, i, s]", sqlite3_column_int64(rows, 0),
                                               sqlite3_column_int(rows, 1), tables_text(rows, 2)));
    if (json_array_size(steps) == 0)
        return;

    char *text = json_encode(steps, 0);
    publication->contents = g_bytes_new_take(text, strlen(text));
    publication->segment =
        json_pack("{s:O, s:I, s:O, s:O}", "serial", json_object_get(publication->head, "serial"),
                  "bytes", (json_int_t)g_bytes_get_size(publication->contents), "first",
                  json_array_get(json_array_get(steps, 0), 0), "last",
                  json_array_get(json_array_get(steps, json_array_size(steps) - 1), 0));
    json_array_append_new(json_object_get(publication->head, "segments"), publication->segment);
}

int segments_prepare(struct history *history, const char *id, struct publication *out,
                     struct error *err)
{
    TRANSACTION(transaction, history->database, err);

    out->obsolete = json_array();
    out->head = next_head(&transaction, id);
    if (out->head) {
        retire_segments(&transaction, id, out);
        add_segment(&transaction, id, out);
        transaction_run(&transaction, "UPDATE sandboxes SET unshared = ? WHERE id = ?", "it",
                        (int64_t)UNSHARED_SENDING, id);
    }
    return transaction_commit(&transaction);
}

int segments_confirm(struct history *history, const char *id, const json_t *head, struct error *err)
{
    int64_t serial = json_get_int(head, "serial");
    TRANSACTION(transaction, history->database, err);

    put_head(&transaction, id, head);
    transaction_run(&transaction, "UPDATE steps SET segment = ? WHERE sandbox = ? AND segment = -1",
                    "it", serial, id);
    transaction_run(&transaction,
                    "UPDATE sandboxes SET imported = MAX(imported, ?), unshared = MAX(unshared, 0)"
                    " WHERE id = ?",
                    "it", serial, id);
    return transaction_commit(&transaction);
}
