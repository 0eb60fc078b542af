#include "history/tables.h"

#include "base/wait.h"

enum { FORMAT = 1, ROW_BYTES = 160 /* what a step takes besides its body, with its indexes */ };

DEFINE_CLEANUP(struct database *, database_close)

/* `serial`, `imported`, `shared_bytes`, `head` and `segment` are for clusters; see segments.h. */
static const char schema[] =
    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN;"
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, tenant TEXT, name TEXT, base TEXT,"
    " base_step INTEGER, created_ms INTEGER, ended_ms INTEGER, changed_ms INTEGER,"
    " last_step INTEGER, kept INTEGER DEFAULT 0, dropped INTEGER DEFAULT 0,"
    " bytes INTEGER DEFAULT 0, summary_bytes INTEGER, unshared INTEGER DEFAULT 0,"
    " serial INTEGER DEFAULT 0, imported INTEGER DEFAULT 0, shared_bytes INTEGER DEFAULT 0,"
    " head TEXT DEFAULT '', summary TEXT);"
    "CREATE INDEX sandboxes_by_name ON sandboxes (name, created_ms);"
    "CREATE INDEX sandboxes_by_base ON sandboxes (base);"
    "CREATE INDEX sandboxes_by_end ON sandboxes (ended_ms);"
    "CREATE INDEX sandboxes_by_tenant ON sandboxes (tenant, ended_ms);"
    "CREATE INDEX sandboxes_unshared ON sandboxes (unshared) WHERE unshared != 0;"
    "CREATE TABLE steps (sandbox TEXT, step INTEGER, kind INTEGER, segment INTEGER,"
    " bytes INTEGER, body TEXT, PRIMARY KEY (sandbox, step));"
    "CREATE INDEX steps_by_kind ON steps (sandbox, kind, step);"
    "CREATE INDEX steps_by_segment ON steps (sandbox, segment);"
    "CREATE INDEX steps_running ON steps (sandbox, step) WHERE " STEP_IS_RUNNING ";"
    "CREATE TRIGGER step_added AFTER INSERT ON steps BEGIN UPDATE sandboxes"
    " SET bytes = bytes + new.bytes, last_step = MAX(last_step, new.step)"
    " WHERE id = new.sandbox; END;"
    "CREATE TRIGGER step_changed AFTER UPDATE OF bytes ON steps BEGIN UPDATE sandboxes"
    " SET bytes = bytes + new.bytes - old.bytes WHERE id = new.sandbox; END;"
    "CREATE TRIGGER step_dropped AFTER DELETE ON steps BEGIN UPDATE sandboxes"
    " SET bytes = bytes - old.bytes WHERE id = old.sandbox; END;"
    "CREATE TABLE events (tenant TEXT, seq INTEGER, body TEXT, PRIMARY KEY (tenant, seq));"
    "CREATE TABLE daemon (has_gap INTEGER); INSERT INTO daemon VALUES (0);"
    "PRAGMA user_version = 1; COMMIT";

const char *history_kind_name(enum history_kind kind)
{
    static const char *const names[STEP_KIND_COUNT] = {
        "start",    "command",  "code",  "file", "egress", "fork",
        "snapshot", "rollback", "state", "end",  "gap",
    };

    return kind < STEP_KIND_COUNT ? names[kind] : "unknown";
}

static int64_t read_format(struct database *database, struct error *err)
{
    TRANSACTION(transaction, database, err);
    sqlite3_stmt *row = transaction_query(&transaction, "PRAGMA user_version", "");

    return transaction_step(&transaction, row) ? sqlite3_column_int64(row, 0) : -1;
}

struct database *tables_open(int dir, struct error *err)
{
    AUTO(database_closep) struct database *database = database_open(dir, HISTORY_FILE, err);
    int64_t format = database ? read_format(database, err) : -1;

    if (format > FORMAT)
        error_set(err, ERROR_UNSUPPORTED,
                  HISTORY_FILE " has format %ld and this ramet knows up to %d; upgrade ramet",
                  format, FORMAT);
    if (format < 0 || format > FORMAT ||
        database_execute(database,
                         "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304",
                         err) < 0 ||
        (format == 0 && database_execute(database, schema, err) < 0))
        return NULL;
    return TAKE(database);
}

const char *tables_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    return text ? text : "";
}

json_t *tables_json(sqlite3_stmt *row, int column)
{
    return json_loads(tables_text(row, column), 0, NULL);
}

static const char *text_or_empty(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);

    return text ? text : "";
}

void tables_put_summary(struct transaction *transaction, const json_t *summary)
{
    g_autofree char *text = json_encode(summary, 0);

    transaction_run(transaction,
                    "INSERT INTO sandboxes (id, tenant, name, base, base_step, last_step,"
                    " created_ms, ended_ms, changed_ms, summary_bytes, summary)"
                    " VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8, ?9, ?10)"
                    " ON CONFLICT (id) DO UPDATE SET name = ?3, ended_ms = ?7, changed_ms = ?8,"
                    " summary_bytes = ?9, summary = ?10",
                    "ttttiiiiit", text_or_empty(summary, "id"), text_or_empty(summary, "key"),
                    text_or_empty(summary, "name"), text_or_empty(summary, "base"),
                    json_get_int(summary, "base_step"), json_get_int(summary, "created_ms"),
                    json_get_int(summary, "ended_ms"), clock_wall_ms(), (int64_t)strlen(text),
                    text);
}

void tables_mark_unshared(struct transaction *transaction, const char *id, int level)
{
    transaction_run(transaction,
                    "UPDATE sandboxes SET unshared = ?2 WHERE id = ?1 AND unshared < ?2", "ti", id,
                    (int64_t)level);
}

void tables_put_step(struct transaction *transaction, const char *id, int64_t step,
                     enum history_kind kind, int64_t segment, const char *body)
{
    transaction_run(transaction,
                    "INSERT INTO steps SELECT ?1, ?2, ?3, ?4, ?5, ?6 FROM sandboxes"
                    " WHERE id = ?1 AND (?2 <= kept OR ?2 > dropped)"
                    " ON CONFLICT (sandbox, step) DO UPDATE"
                    " SET kind = ?3, segment = ?4, bytes = ?5, body = ?6"
                    " WHERE ?4 = 0 OR segment BETWEEN 1 AND ?4",
                    "tiiiit", id, step, (int64_t)kind, segment, (int64_t)strlen(body) + ROW_BYTES,
                    body);
}

void tables_drop_steps(struct transaction *transaction, const char *id, int64_t kept,
                       int64_t dropped)
{
    transaction_run(transaction,
                    "UPDATE sandboxes SET kept = IIF(dropped, MIN(kept, ?2), ?2),"
                    " dropped = MAX(dropped, ?3) WHERE id = ?1",
                    "tii", id, kept, dropped);
    transaction_run(transaction,
                    "DELETE FROM steps WHERE sandbox = ?1"
                    " AND step > (SELECT kept FROM sandboxes WHERE id = ?1)"
                    " AND step <= (SELECT dropped FROM sandboxes WHERE id = ?1)",
                    "t", id);
}

/* Returns the first step of `rows` that does not fit in `bytes`, or 0. */
static int64_t first_beyond(struct transaction *transaction, sqlite3_stmt *rows, int64_t bytes)
{
    while (transaction_step(transaction, rows))
        if ((bytes -= sqlite3_column_int64(rows, 1)) < 0)
            return sqlite3_column_int64(rows, 0);
    return 0;
}

/* An eighth of the limit is freed, so that the steps are not counted again for each new one. */
bool tables_trim(struct transaction *transaction, const char *id, int64_t most_bytes)
{
    if (!transaction_step(transaction,
                          transaction_query(transaction,
                                            "SELECT 1 FROM sandboxes WHERE id = ? AND bytes > ?",
                                            "ti", id, most_bytes)))
        return false;

    int64_t first = first_beyond(
        transaction,
        transaction_query(transaction,
                          "SELECT step, bytes FROM steps WHERE sandbox = ? ORDER BY step", "t", id),
        most_bytes / 2);
    int64_t last = first_beyond(
        transaction,
        transaction_query(transaction,
                          "SELECT step, bytes FROM steps WHERE sandbox = ? ORDER BY step DESC", "t",
                          id),
        most_bytes / 8 * 3);
    if (first)
        tables_drop_steps(transaction, id, first - 1, last);
    return first && !transaction->failed;
}
