#include "store/database.h"

#include "store/pack.h"
#include "store/sqlite_file.h"

enum { BUSY_TIMEOUT_MS = 5000 };

struct database {
    int dir;
    const char *name;
    GMutex lock;
    sqlite3 *db;
    GHashTable *statements; /* by the address of their text */
};

DEFINE_CLEANUP(struct database *, database_close)

static int explain(const struct database *database, struct error *err)
{
    int code = sqlite3_errcode(database->db);

    if (code == SQLITE_FULL)
        return error_sys(err, ENOSPC, "write %s", database->name);
    if (code != SQLITE_CORRUPT && code != SQLITE_NOTADB)
        return error_set(err, ERROR_INTERNAL, "%s: %s", database->name,
                         sqlite3_errmsg(database->db));
    unlinkat(database->dir, database->name, 0);
    return error_set(err, ERROR_DAMAGED,
                     "%s is damaged, and the next daemon builds it again; run: ramet shutdown",
                     database->name);
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

struct database *database_open(int dir, const char *name, struct error *err)
{
    AUTO(database_closep) struct database *database = g_new0(struct database, 1);

    database->dir = dir;
    database->name = name;
    database->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    g_mutex_init(&database->lock);
    if (sqlite_file_open(dir, name, SQLITE_OPEN_NOMUTEX, &database->db) != SQLITE_OK) {
        explain(database, err);
        return NULL;
    }
    sqlite3_busy_timeout(database->db, BUSY_TIMEOUT_MS);
    return TAKE(database);
}

void database_close(struct database *database)
{
    g_hash_table_unref(database->statements);
    sqlite3_close(database->db);
    g_mutex_clear(&database->lock);
    g_free(database);
}

int database_execute(struct database *database, const char *sql, struct error *err)
{
    return sqlite3_exec(database->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0
                                                                          : explain(database, err);
}

static void fail(struct transaction *transaction)
{
    transaction->failed = true;
    explain(transaction->database, transaction->err);
}

static int bind(sqlite3_stmt *statement, int number, char type, va_list *arguments)
{
    uint8_t digest[BLAKE3_OUT_LEN];

    if (type == 'i')
        return sqlite3_bind_int64(statement, number, va_arg(*arguments, int64_t));
    if (type == 't')
        return sqlite3_bind_text(statement, number, va_arg(*arguments, const char *), -1,
                                 SQLITE_TRANSIENT);
    if (type == 'd') {
        digest_to_bytes(va_arg(*arguments, const char *), digest);
        return sqlite3_bind_blob(statement, number, digest, sizeof(digest), SQLITE_TRANSIENT);
    }

    GBytes *bytes = va_arg(*arguments, GBytes *);
    return sqlite3_bind_blob64(statement, number, g_bytes_get_data(bytes, NULL),
                               g_bytes_get_size(bytes), SQLITE_TRANSIENT);
}

sqlite3_stmt *transaction_query(struct transaction *transaction, const char *sql, const char *types,
                                ...)
{
    struct database *database = transaction->database;
    sqlite3_stmt *statement = g_hash_table_lookup(database->statements, sql);
    int result = SQLITE_OK;
    va_list arguments;

    if (transaction->failed)
        return NULL;
    if (statement)
        sqlite3_reset(statement);
    else if ((result = sqlite3_prepare_v2(database->db, sql, -1, &statement, NULL)) == SQLITE_OK)
        g_hash_table_insert(database->statements, (char *)sql, statement);

    va_start(arguments, types);
    for (int i = 0; result == SQLITE_OK && types[i]; i++)
        result = bind(statement, i + 1, types[i], &arguments);
    va_end(arguments);
    if (result != SQLITE_OK)
        fail(transaction);
    return statement;
}

bool transaction_step(struct transaction *transaction, sqlite3_stmt *statement)
{
    int result = transaction->failed ? SQLITE_DONE : sqlite3_step(statement);

    if (result != SQLITE_ROW && result != SQLITE_DONE)
        fail(transaction);
    return result == SQLITE_ROW;
}

struct transaction transaction_begin(struct database *database, struct error *err)
{
    struct transaction transaction = { .database = database, .err = err };

    g_mutex_lock(&database->lock);
    transaction_run(&transaction, "BEGIN", "");
    return transaction;
}

/* A statement with unread rows would keep the connection reading an old state. */
static void reset_statements(sqlite3 *db)
{
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(db, each));)
        sqlite3_reset(each);
}

int transaction_commit(struct transaction *transaction)
{
    reset_statements(transaction->database->db);
    transaction_run(transaction, "COMMIT", "");
    return transaction->failed ? -1 : 0;
}

void transaction_end(struct transaction *transaction)
{
    sqlite3 *db = transaction->database->db;

    if (!sqlite3_get_autocommit(db)) {
        reset_statements(db);
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    }
    g_mutex_unlock(&transaction->database->lock);
}
