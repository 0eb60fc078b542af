#include "store/catalog.h"

#include "base/io.h"
#include "base/lock.h"
#include "store/sqlite_file.h"

#include <sqlite3.h>

#define CATALOG_FILE "catalog.db"
#define JSON_COLUMN "JSON TEXT"

enum { BUSY_TIMEOUT_MS = 5000 };

static const char schema_5[] =
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);"
    "CREATE TABLE kernels (name TEXT PRIMARY KEY, digest TEXT NOT NULL, release TEXT NOT NULL,"
    "  has_config INTEGER NOT NULL, added_ms INTEGER NOT NULL);"
    "CREATE TABLE images (name TEXT PRIMARY KEY, digest TEXT NOT NULL, size INTEGER NOT NULL,"
    "  user TEXT, cwd TEXT, env " JSON_COLUMN " NOT NULL, added_ms INTEGER NOT NULL,"
    "  source TEXT, source_digest TEXT);"
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, name TEXT UNIQUE, state TEXT NOT NULL,"
    "  reason TEXT, parent TEXT, epoch INTEGER NOT NULL, sibling INTEGER NOT NULL,"
    "  token TEXT NOT NULL, generation TEXT NOT NULL, bound INTEGER NOT NULL,"
    "  created_ms INTEGER NOT NULL, ttl_ms INTEGER NOT NULL, expires_ms INTEGER NOT NULL,"
    "  profile " JSON_COLUMN " NOT NULL, report " JSON_COLUMN " NOT NULL, manifest TEXT,"
    "  pause_on_ttl INTEGER NOT NULL, network " JSON_COLUMN " NOT NULL,"
    "  drops_memory INTEGER NOT NULL, auto_resume INTEGER NOT NULL, retention_ms INTEGER NOT NULL,"
    "  paused_ms INTEGER NOT NULL, paused_disk_only INTEGER NOT NULL, request TEXT);"
    "CREATE TABLE snapshots (name TEXT PRIMARY KEY, manifest TEXT NOT NULL,"
    "  summary " JSON_COLUMN " NOT NULL);"
    "CREATE TABLE boot_snapshots (slot TEXT PRIMARY KEY, manifest TEXT NOT NULL,"
    "  stage TEXT NOT NULL, image_digest TEXT NOT NULL, kernel_digest TEXT NOT NULL,"
    "  build " JSON_COLUMN " NOT NULL, used_ms INTEGER NOT NULL);"
    "CREATE TABLE pools (key TEXT PRIMARY KEY, shape " JSON_COLUMN " NOT NULL,"
    "  target INTEGER NOT NULL);"
    "CREATE TABLE credentials (id TEXT PRIMARY KEY, name TEXT NOT NULL, sandbox TEXT NOT NULL,"
    "  parent TEXT, epoch INTEGER NOT NULL, revoke TEXT NOT NULL, secret TEXT,"
    "  due_ms INTEGER NOT NULL, failures INTEGER NOT NULL);"
    "CREATE TABLE replies (request TEXT PRIMARY KEY, asked TEXT NOT NULL,"
    "  body " JSON_COLUMN " NOT NULL, expires_ms INTEGER NOT NULL);"
    "CREATE INDEX replies_by_age ON replies (expires_ms);";

static const char schema_6[] =
    "ALTER TABLE sandboxes ADD COLUMN paused_unfrozen INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN paused_without_hooks INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN evicted INTEGER NOT NULL DEFAULT 0;";

static const char schema_7[] =
    "ALTER TABLE kernels ADD COLUMN modules_digest TEXT;"
    "ALTER TABLE images ADD COLUMN config " JSON_COLUMN ";"
    "ALTER TABLE images ADD COLUMN build " JSON_COLUMN ";"
    "ALTER TABLE images ADD COLUMN layers " JSON_COLUMN ";"
    "ALTER TABLE images ADD COLUMN device_bytes INTEGER;"
    "DELETE FROM boot_snapshots;"
    "CREATE TABLE volumes (name TEXT PRIMARY KEY, digest TEXT NOT NULL,"
    "  device_bytes INTEGER NOT NULL, size INTEGER NOT NULL, used_ms INTEGER NOT NULL, serial TEXT,"
    "  token TEXT, max_bytes INTEGER, writer TEXT, saved_from TEXT, recent " JSON_COLUMN ");";

static const char schema_8[] =
    "CREATE TABLE keys (name TEXT PRIMARY KEY, id TEXT NOT NULL, digest TEXT NOT NULL,"
    "  created_ms INTEGER NOT NULL, rights " JSON_COLUMN " NOT NULL);"
    "CREATE TABLE webhooks (name TEXT PRIMARY KEY, tenant TEXT, key_id TEXT, title TEXT NOT NULL,"
    "  url TEXT NOT NULL, secret TEXT NOT NULL, types " JSON_COLUMN " NOT NULL,"
    "  enabled INTEGER NOT NULL, created_ms INTEGER NOT NULL, enabled_ms INTEGER NOT NULL);"
    "CREATE TABLE cursors (name TEXT PRIMARY KEY, seq INTEGER NOT NULL, event TEXT NOT NULL,"
    "  time TEXT NOT NULL, delivered INTEGER NOT NULL, dropped INTEGER NOT NULL, error TEXT);"
    "CREATE TABLE ui_sessions (name TEXT PRIMARY KEY, digest TEXT NOT NULL, tenant TEXT,"
    "  issuer TEXT NOT NULL, host TEXT, expires_ms INTEGER NOT NULL);"
    "ALTER TABLE sandboxes ADD COLUMN tenant TEXT;"
    "ALTER TABLE sandboxes ADD COLUMN key_id TEXT;"
    "ALTER TABLE sandboxes ADD COLUMN ttl_capped INTEGER;"
    "ALTER TABLE sandboxes ADD COLUMN totals " JSON_COLUMN ";"
    "ALTER TABLE sandboxes ADD COLUMN stored " JSON_COLUMN ";";

/* Each migration leads to `format` from the one before. Never edit a released one: append. */
static const struct migration {
    int64_t format;
    const char *sql;
} migrations[] = {
    { 5, schema_5 },
    { 6, schema_6 },
    { 7, schema_7 },
    { 8, schema_8 },
};

static const struct table {
    const char *name;
    const char *key;
    const char *noun;
} tables[] = {
    [CATALOG_SETTINGS] = { "settings", "name", "setting" },
    [CATALOG_KERNELS] = { "kernels", "name", "kernel" },
    [CATALOG_IMAGES] = { "images", "name", "image" },
    [CATALOG_SANDBOXES] = { "sandboxes", "id", "sandbox" },
    [CATALOG_SNAPSHOTS] = { "snapshots", "name", "snapshot" },
    [CATALOG_BOOT_SNAPSHOTS] = { "boot_snapshots", "slot", "boot snapshot" },
    [CATALOG_POOLS] = { "pools", "key", "pool" },
    [CATALOG_CREDENTIALS] = { "credentials", "id", "credential" },
    [CATALOG_REPLIES] = { "replies", "request", "reply" },
    [CATALOG_UI_SESSIONS] = { "ui_sessions", "name", "session" },
    [CATALOG_VOLUMES] = { "volumes", "name", "volume" },
    [CATALOG_KEYS] = { "keys", "name", "key" },
    [CATALOG_WEBHOOKS] = { "webhooks", "name", "webhook" },
    [CATALOG_CURSORS] = { "cursors", "name", "cursor" },
};

struct catalog {
    GMutex lock;
    struct catalog_backend *backend;
    sqlite3 *db;
};

DEFINE_CLEANUP(struct catalog *, catalog_close)
DEFINE_CLEANUP(sqlite3_stmt *, sqlite3_finalize)

static int failed(const struct catalog *catalog, struct error *err)
{
    return error_set(err,
                     sqlite3_errcode(catalog->db) == SQLITE_FULL ? ERROR_NO_SPACE : ERROR_INTERNAL,
                     CATALOG_FILE ": %s", sqlite3_errmsg(catalog->db));
}

static int execute(struct catalog *catalog, const char *sql, struct error *err)
{
    return sqlite3_exec(catalog->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : failed(catalog, err);
}

static int bind_value(sqlite3_stmt *statement, int index, const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_STRING:
        return sqlite3_bind_text(statement, index, json_string_value(value), -1, SQLITE_STATIC);
    case JSON_INTEGER:
        return sqlite3_bind_int64(statement, index, json_integer_value(value));
    case JSON_TRUE:
    case JSON_FALSE:
        return sqlite3_bind_int(statement, index, json_is_true(value));
    case JSON_NULL:
        return sqlite3_bind_null(statement, index);
    default:
        return sqlite3_bind_text(statement, index, json_encode(value, 0), -1, g_free);
    }
}

static json_t *read_row(sqlite3_stmt *statement)
{
    json_t *row = json_object();

    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        int type = sqlite3_column_type(statement, i);
        json_t *value;

        if (type == SQLITE_INTEGER)
            value = json_integer(sqlite3_column_int64(statement, i));
        else if (type == SQLITE_TEXT &&
                 !g_strcmp0(sqlite3_column_decltype(statement, i), JSON_COLUMN))
            value = json_loads((const char *)sqlite3_column_text(statement, i), 0, NULL);
        else
            value = json_text((const char *)sqlite3_column_text(statement, i));
        json_object_set_new(row, sqlite3_column_name(statement, i), value);
    }
    return row;
}

/* Returns the resulting rows. Takes ownership of the array `values`. The caller holds the lock. */
static json_t *query(struct catalog *catalog, const char *sql, json_t *values, struct error *err)
{
    AUTO_JSON *parameters = values;
    AUTO(sqlite3_finalizep) sqlite3_stmt *statement = NULL;
    AUTO_JSON *rows = json_array();
    int result = sqlite3_prepare_v2(catalog->db, sql, -1, &statement, NULL);

    for (size_t i = 0; result == SQLITE_OK && i < json_array_size(parameters); i++)
        result = bind_value(statement, (int)i + 1, json_array_get(parameters, i));
    if (result == SQLITE_OK)
        while ((result = sqlite3_step(statement)) == SQLITE_ROW)
            json_array_append_new(rows, read_row(statement));
    if (result != SQLITE_DONE) {
        failed(catalog, err);
        return NULL;
    }
    return TAKE(rows);
}

static int change(struct catalog *catalog, bool durable, const char *sql, json_t *values,
                  struct error *err)
{
    LOCKED(&catalog->lock);
    AUTO_JSON *parameters = values;

    if (execute(catalog, durable ? "PRAGMA synchronous=FULL" : "PRAGMA synchronous=NORMAL", err) <
        0)
        return -1;

    AUTO_JSON *rows = query(catalog, sql, json_incref(parameters), err);
    /* After a checkpoint, the log is written from its start again, and needs no new space. */
    if (!rows && err->kind == ERROR_NO_SPACE &&
        sqlite3_wal_checkpoint_v2(catalog->db, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL) ==
            SQLITE_OK)
        rows = query(catalog, sql, json_incref(parameters), err);
    return rows ? 0 : -1;
}

void catalog_set_backend(struct catalog *catalog, struct catalog_backend *backend)
{
    catalog->backend = backend;
}

const char *catalog_table_name(enum catalog_table table)
{
    return tables[table].name;
}

static bool is_shared(const struct catalog *catalog, enum catalog_table table, const char *key)
{
    if (table == CATALOG_SETTINGS)
        return catalog->backend && (g_strcmp0(key, CATALOG_DEFAULT_KERNEL) == 0 ||
                                    g_strcmp0(key, CATALOG_AUTHORITY) == 0 ||
                                    g_strcmp0(key, CATALOG_API_AUTHORITY) == 0);
    return catalog->backend &&
           (table == CATALOG_SNAPSHOTS || table == CATALOG_IMAGES || table == CATALOG_KERNELS ||
            table == CATALOG_VOLUMES || table == CATALOG_KEYS || table == CATALOG_WEBHOOKS ||
            table == CATALOG_UI_SESSIONS);
}

int catalog_add(struct catalog *catalog, enum catalog_table table, const json_t *row,
                struct error *err)
{
    if (is_shared(catalog, table, json_get_text(row, "name")))
        return catalog->backend->put(catalog->backend, table, row, false, err);
    return catalog_put(catalog, table, row, true, err);
}

int catalog_replace(struct catalog *catalog, enum catalog_table table, const json_t *row,
                    const json_t *old, struct error *err)
{
    if (is_shared(catalog, table, json_get_text(row, "name")))
        return catalog->backend->replace(catalog->backend, table, row, old, err);
    return catalog_put(catalog, table, row, true, err);
}

int catalog_put(struct catalog *catalog, enum catalog_table table, const json_t *row, bool durable,
                struct error *err)
{
    if (is_shared(catalog, table, json_get_text(row, "name")))
        return catalog->backend->put(catalog->backend, table, row, true, err);

    g_autoptr(GString) columns = g_string_new(NULL);
    g_autoptr(GString) marks = g_string_new(NULL);
    json_t *values = json_array();
    const char *column;
    json_t *value;

    json_object_foreach ((json_t *)row, column, value) {
        g_string_append_printf(columns, "%s%s", columns->len ? "," : "", column);
        g_string_append(marks, marks->len ? ",?" : "?");
        json_array_append(values, value);
    }
    g_autofree char *sql = g_strdup_printf("INSERT OR REPLACE INTO %s (%s) VALUES (%s)",
                                           tables[table].name, columns->str, marks->str);
    return change(catalog, durable, sql, values, err);
}

int catalog_set(struct catalog *catalog, enum catalog_table table, const char *key,
                const char *column, json_t *value, struct error *err)
{
    g_autofree char *sql = g_strdup_printf("UPDATE %s SET %s = ? WHERE %s = ?", tables[table].name,
                                           column, tables[table].key);

    return change(catalog, false, sql, json_pack("[O, o]", value, json_text(key)), err);
}

int catalog_delete(struct catalog *catalog, enum catalog_table table, const char *key, bool durable,
                   struct error *err)
{
    if (is_shared(catalog, table, key))
        return catalog->backend->remove(catalog->backend, table, key, err);

    g_autofree char *sql =
        g_strdup_printf("DELETE FROM %s WHERE %s = ?", tables[table].name, tables[table].key);

    return change(catalog, durable, sql, json_pack("[o]", json_text(key)), err);
}

int catalog_expire(struct catalog *catalog, enum catalog_table table, int64_t now_ms,
                   struct error *err)
{
    g_autofree char *sql =
        g_strdup_printf("DELETE FROM %s WHERE expires_ms <= ?", tables[table].name);

    return change(catalog, false, sql, json_pack("[I]", (json_int_t)now_ms), err);
}

static json_t *select_own(struct catalog *catalog, enum catalog_table table, const char *key,
                          struct error *err)
{
    LOCKED(&catalog->lock);
    g_autofree char *sql =
        g_strdup_printf("SELECT * FROM %s WHERE %s = ?", tables[table].name, tables[table].key);

    return query(catalog, sql, json_pack("[o]", json_text(key)), err);
}

json_t *catalog_get(struct catalog *catalog, enum catalog_table table, const char *key,
                    struct error *err)
{
    AUTO_JSON *rows = is_shared(catalog, table, key)
                          ? catalog->backend->select(catalog->backend, table, key, err)
                          : select_own(catalog, table, key, err);

    if (rows && json_array_size(rows) == 0)
        error_set(err, ERROR_NOT_FOUND, "there is no %s named '%s'", tables[table].noun, key);
    return json_incref(json_array_get(rows, 0));
}

json_t *catalog_list(struct catalog *catalog, enum catalog_table table, struct error *err)
{
    return is_shared(catalog, table, NULL)
               ? catalog->backend->list(catalog->backend, table, "", err)
               : catalog_list_own(catalog, table, err);
}

json_t *catalog_list_own(struct catalog *catalog, enum catalog_table table, struct error *err)
{
    LOCKED(&catalog->lock);
    g_autofree char *sql =
        g_strdup_printf("SELECT * FROM %s ORDER BY %s", tables[table].name, tables[table].key);

    return query(catalog, sql, NULL, err);
}

json_t *catalog_list_prefixed(struct catalog *catalog, enum catalog_table table, const char *prefix,
                              struct error *err)
{
    if (is_shared(catalog, table, NULL))
        return catalog->backend->list(catalog->backend, table, prefix, err);

    LOCKED(&catalog->lock);
    g_autofree char *sql =
        g_strdup_printf("SELECT * FROM %s WHERE %s BETWEEN ?1 AND ?1 || char(128)",
                        tables[table].name, tables[table].key);

    return query(catalog, sql, json_pack("[o]", json_text(prefix)), err);
}

json_t *catalog_list_manifests(struct catalog *catalog, enum catalog_table table, struct error *err)
{
    LOCKED(&catalog->lock);
    g_autofree char *sql = g_strdup_printf("SELECT %s, manifest FROM %s WHERE manifest IS NOT NULL",
                                           tables[table].key, tables[table].name);

    return query(catalog, sql, NULL, err);
}

/* An empty file has format 0. */
static int check_format(int64_t format, struct error *err)
{
    int64_t oldest = migrations[0].format;
    int64_t newest = migrations[COUNT_OF(migrations) - 1].format;

    if (format > newest)
        return error_set(err, ERROR_UNSUPPORTED,
                         CATALOG_FILE
                         " has format %ld and this ramet knows up to %ld; upgrade ramet",
                         format, newest);
    if (format != 0 && format < oldest)
        return error_set(
            err, ERROR_UNSUPPORTED,
            CATALOG_FILE
            " has format %ld, which is older than any release's (%ld); choose another RAMET_HOME",
            format, oldest);
    return 0;
}

static int migrate(struct catalog *catalog, struct error *err)
{
    AUTO_JSON *rows = query(catalog, "PRAGMA user_version", NULL, err);
    int64_t format = json_get_int(json_array_get(rows, 0), "user_version");

    if (!rows || check_format(format, err) < 0 ||
        execute(catalog, "PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON",
                err) < 0)
        return -1;
    for (const struct migration *step = migrations; step < migrations + COUNT_OF(migrations);
         step++) {
        g_autofree char *sql =
            g_strdup_printf("BEGIN; %s PRAGMA user_version=%ld; COMMIT", step->sql, step->format);

        if (step->format > format && execute(catalog, sql, err) < 0)
            return -1;
    }
    return 0;
}

struct catalog *catalog_open(int home_dir, struct error *err)
{
    AUTO(catalog_closep) struct catalog *catalog = g_new0(struct catalog, 1);

    g_mutex_init(&catalog->lock);
    if (sqlite_file_open(home_dir, CATALOG_FILE, 0, &catalog->db) != SQLITE_OK) {
        failed(catalog, err);
        return NULL;
    }
    sqlite3_busy_timeout(catalog->db, BUSY_TIMEOUT_MS);
    return migrate(catalog, err) < 0 ? NULL : TAKE(catalog);
}

void catalog_close(struct catalog *catalog)
{
    sqlite3_close(catalog->db);
    g_mutex_clear(&catalog->lock);
    g_free(catalog);
}
