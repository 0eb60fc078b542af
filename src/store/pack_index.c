#include "store/pack_index.h"

#include "base/log.h"
#include "store/database.h"

#include <fcntl.h>

enum { FORMAT = 2, LOG_RESERVE_BYTES = 4 * 1024 * 1024 };

/*
 * Objects are numbered in the order of their arrival, so the rows of one snapshot share few pages,
 * however large the table is. `uses.objects` has a manifest's numbers, as 64 bits each.
 * `packs.losses` counts the objects that have left the pack since it was last trimmed.
 */
static const char schema[] =
    "BEGIN;"
    "CREATE TABLE packs (id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE,"
    "  losses INTEGER NOT NULL);"
    "CREATE INDEX packs_untrimmed ON packs (id) WHERE losses > 0;"
    "CREATE TABLE objects (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE,"
    "  users INTEGER NOT NULL, pack INTEGER, start INTEGER, length INTEGER, size INTEGER);"
    "CREATE INDEX objects_by_pack ON objects (pack, start);"
    "CREATE INDEX objects_unused ON objects (id) WHERE users = 0;"
    "CREATE TRIGGER object_moved AFTER UPDATE OF pack ON objects BEGIN"
    "  UPDATE packs SET losses = losses + 1 WHERE id = old.pack; END;"
    "CREATE TRIGGER object_removed AFTER DELETE ON objects BEGIN"
    "  UPDATE packs SET losses = losses + 1 WHERE id = old.pack; END;"
    "CREATE TABLE uses (manifest BLOB PRIMARY KEY, objects BLOB);"
    "CREATE TABLE layer_uses (manifest BLOB, layer BLOB, PRIMARY KEY (manifest, layer))"
    "  WITHOUT ROWID;"
    "PRAGMA user_version = 2;"
    "COMMIT";

#define LOCATION_COLUMNS "digest, start, length, size, name"

struct pack_index {
    struct database *changes;
    struct database *lookups;
};

DEFINE_CLEANUP(struct pack_index *, pack_index_close)

int pack_location_compare(const void *a, const void *b)
{
    const struct pack_location *first = a;
    const struct pack_location *second = b;
    int order = strcmp(first->pack.hex, second->pack.hex);

    return order ? order
                 : (first->entry.offset > second->entry.offset) -
                       (first->entry.offset < second->entry.offset);
}

static int64_t read_format(struct database *database, struct error *err)
{
    TRANSACTION(txn, database, err);
    sqlite3_stmt *row = transaction_query(&txn, "PRAGMA user_version", "");
    int64_t format = transaction_step(&txn, row) ? sqlite3_column_int64(row, 0) : 0;

    if (format > FORMAT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the store has format %ld and this ramet knows up to %d; upgrade ramet",
                         format, FORMAT);
    return transaction_commit(&txn) < 0 ? -1 : format;
}

/* Freeing space takes changes to the index, so its log gets its room before the disk is full. */
static void reserve_log(int home_dir)
{
    AUTO(closep) int log = openat(home_dir, PACK_INDEX_FILE "-wal", O_WRONLY | O_CLOEXEC);

    if (log >= 0)
        fallocate(log, FALLOC_FL_KEEP_SIZE, 0, LOG_RESERVE_BYTES);
}

static struct pack_index *try_open(int home_dir, struct error *err)
{
    static const char settings[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                                   "PRAGMA wal_autocheckpoint = 500; PRAGMA temp_store = MEMORY;"
                                   "PRAGMA secure_delete = OFF";
    AUTO(pack_index_closep) struct pack_index *index = g_new0(struct pack_index, 1);

    index->changes = database_open(home_dir, PACK_INDEX_FILE, err);

    int64_t format = index->changes ? read_format(index->changes, err) : -1;
    if (format < 0 || database_execute(index->changes, settings, err) < 0 ||
        (format == 0 && database_execute(index->changes, schema, err) < 0))
        return NULL;
    index->lookups = database_open(home_dir, PACK_INDEX_FILE, err);
    if (!index->lookups || database_execute(index->lookups, "SELECT 1 FROM packs LIMIT 1", err) < 0)
        return NULL;
    reserve_log(home_dir);
    return TAKE(index);
}

struct pack_index *pack_index_open(int home_dir, struct error *err)
{
    struct pack_index *index = try_open(home_dir, err);

    if (index || err->kind != ERROR_DAMAGED)
        return index;
    log_warn(PACK_INDEX_FILE " is damaged, and is built again");
    return try_open(home_dir, err);
}

void pack_index_close(struct pack_index *index)
{
    g_clear_pointer(&index->lookups, database_close);
    g_clear_pointer(&index->changes, database_close);
    g_free(index);
}

/* NULL, or a value of another size, gives an empty digest. */
static struct digest digest_at(sqlite3_stmt *row, int column)
{
    const void *bytes = sqlite3_column_blob(row, column);

    return sqlite3_column_bytes(row, column) == BLAKE3_OUT_LEN ? digest_from_bytes(bytes)
                                                               : (struct digest){ 0 };
}

/* Reads LOCATION_COLUMNS. The sizes are bounded, since readers allocate by them. */
static struct pack_location location_at(sqlite3_stmt *row)
{
    uint32_t size = MIN((uint32_t)sqlite3_column_int64(row, 3), OBJECT_MAX_BYTES);

    return (struct pack_location){
        .entry = { .digest = digest_at(row, 0),
                   .offset = (uint32_t)sqlite3_column_int64(row, 1),
                   .length = MIN((uint32_t)sqlite3_column_int64(row, 2), size),
                   .size = size },
        .pack = digest_at(row, 4),
    };
}

/* Ends a transaction by adding the first column of each of its rows to a set. */
static int list_digests(struct transaction *txn, sqlite3_stmt *row, GHashTable *digests)
{
    while (transaction_step(txn, row))
        g_hash_table_add(digests, g_strdup(digest_at(row, 0).hex));
    return transaction_commit(txn);
}

int pack_index_find(struct pack_index *index, struct pack_location *locations, size_t count,
                    struct error *err)
{
    TRANSACTION(txn, index->lookups, err);

    for (struct pack_location *each = locations; each < locations + count; each++) {
        sqlite3_stmt *row = transaction_query(&txn,
                                              "SELECT " LOCATION_COLUMNS " FROM objects "
                                              "JOIN packs ON packs.id = pack WHERE digest = ?",
                                              "d", each->entry.digest.hex);

        *each = transaction_step(&txn, row)
                    ? location_at(row)
                    : (struct pack_location){ .entry.digest = each->entry.digest };
    }
    return transaction_commit(&txn);
}

int pack_index_add_pack(struct pack_index *index, const char *name, const GArray *entries,
                        GHashTable *replacing, struct error *err)
{
    TRANSACTION(txn, index->changes, err);
    sqlite3_stmt *row = transaction_query(
        &txn, "INSERT INTO packs (name, losses) VALUES (?, 0) RETURNING id", "d", name);
    int64_t pack = transaction_step(&txn, row) ? sqlite3_column_int64(row, 0) : 0;

    transaction_step(&txn, row);
    for (guint i = 0; i < entries->len; i++) {
        const struct pack_entry *entry = &g_array_index(entries, struct pack_entry, i);

        transaction_run(&txn,
                        "INSERT INTO objects (digest, users, pack, start, length, size) "
                        "VALUES (?1, 0, ?2, ?3, ?4, ?5) ON CONFLICT (digest) DO UPDATE "
                        "SET pack = ?2, start = ?3, length = ?4, size = ?5 "
                        "WHERE pack IS NULL OR ?6",
                        "diiiii", entry->digest.hex, pack, (int64_t)entry->offset,
                        (int64_t)entry->length, (int64_t)entry->size,
                        (int64_t)g_hash_table_contains(replacing, entry->digest.hex));
    }
    transaction_run(&txn,
                    "UPDATE packs SET losses = ?2 - (SELECT count(*) FROM objects WHERE pack = ?1) "
                    "WHERE id = ?1",
                    "ii", pack, (int64_t)entries->len);
    return transaction_commit(&txn);
}

int pack_index_list_packs(struct pack_index *index, bool untrimmed, GHashTable *names,
                          struct error *err)
{
    const char *sql =
        untrimmed ? "SELECT name FROM packs WHERE losses > 0" : "SELECT name FROM packs";

    TRANSACTION(txn, index->changes, err);
    return list_digests(&txn, transaction_query(&txn, sql, ""), names);
}

GArray *pack_index_list_entries(struct pack_index *index, const char *name, int64_t *version,
                                struct error *err)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct pack_entry));

    TRANSACTION(txn, index->changes, err);
    sqlite3_stmt *row =
        transaction_query(&txn, "SELECT losses FROM packs WHERE name = ?", "d", name);
    *version = transaction_step(&txn, row) ? sqlite3_column_int64(row, 0) : 0;
    row = transaction_query(&txn,
                            "SELECT " LOCATION_COLUMNS " FROM objects "
                            "JOIN packs ON packs.id = pack WHERE name = ? ORDER BY start",
                            "d", name);
    while (transaction_step(&txn, row)) {
        struct pack_location location = location_at(row);

        g_array_append_val(entries, location.entry);
    }
    return transaction_commit(&txn) < 0 ? NULL : TAKE(entries);
}

int pack_index_note_trimmed(struct pack_index *index, const char *name, int64_t version,
                            struct error *err)
{
    TRANSACTION(txn, index->changes, err);

    transaction_run(&txn, "UPDATE packs SET losses = losses - ? WHERE name = ?", "id", version,
                    name);
    transaction_run(&txn,
                    "DELETE FROM packs WHERE name = ? AND losses = 0 "
                    "AND NOT EXISTS (SELECT 1 FROM objects WHERE pack = packs.id)",
                    "d", name);
    return transaction_commit(&txn);
}

/* Returns the object's number. */
static int64_t add_user(struct transaction *txn, const char *digest)
{
    sqlite3_stmt *row = transaction_query(txn,
                                          "INSERT INTO objects (digest, users) VALUES (?, 1) "
                                          "ON CONFLICT (digest) DO UPDATE SET users = users + 1 "
                                          "RETURNING id",
                                          "d", digest);
    int64_t number = transaction_step(txn, row) ? sqlite3_column_int64(row, 0) : 0;

    transaction_step(txn, row);
    return number;
}

int pack_index_add_manifest(struct pack_index *index, const char *id, GHashTable *objects,
                            GHashTable *layers, struct error *err)
{
    AUTO(writer_clear) struct writer numbers = { 0 };
    GHashTableIter each;
    void *digest;

    TRANSACTION(txn, index->changes, err);
    for (g_hash_table_iter_init(&each, objects); g_hash_table_iter_next(&each, &digest, NULL);)
        put_u64(&numbers, (uint64_t)add_user(&txn, digest));
    for (g_hash_table_iter_init(&each, layers); g_hash_table_iter_next(&each, &digest, NULL);)
        transaction_run(&txn, "INSERT INTO layer_uses VALUES (?, ?)", "dd", id, digest);

    g_autoptr(GBytes) list = g_bytes_new_static(numbers.data, numbers.size);
    transaction_run(&txn, "INSERT INTO uses VALUES (?, ?)", "db", id, list);
    return transaction_commit(&txn);
}

/* The numbers of a manifest's objects. The bytes last until the next call. */
static struct reader read_uses(struct transaction *txn, const char *id)
{
    sqlite3_stmt *row =
        transaction_query(txn, "SELECT objects FROM uses WHERE manifest = ?", "d", id);
    struct reader numbers = { 0 };

    if (transaction_step(txn, row)) {
        numbers.data = sqlite3_column_blob(row, 0);
        numbers.size = (size_t)sqlite3_column_bytes(row, 0);
    }
    return numbers;
}

int pack_index_remove_manifest(struct pack_index *index, const char *id, struct error *err)
{
    TRANSACTION(txn, index->changes, err);

    for (struct reader numbers = read_uses(&txn, id); numbers.size >= sizeof(uint64_t);)
        transaction_run(&txn, "UPDATE objects SET users = users - 1 WHERE id = ?", "i",
                        (int64_t)get_u64(&numbers));
    transaction_run(&txn, "DELETE FROM uses WHERE manifest = ?", "d", id);
    transaction_run(&txn, "DELETE FROM layer_uses WHERE manifest = ?", "d", id);
    return transaction_commit(&txn);
}

int pack_index_list_manifests(struct pack_index *index, GHashTable *ids, struct error *err)
{
    TRANSACTION(txn, index->changes, err);
    return list_digests(&txn, transaction_query(&txn, "SELECT manifest FROM uses", ""), ids);
}

int pack_index_list_layers(struct pack_index *index, GHashTable *except, GHashTable *layers,
                           struct error *err)
{
    TRANSACTION(txn, index->changes, err);
    sqlite3_stmt *row = transaction_query(&txn, "SELECT manifest, layer FROM layer_uses", "");

    while (transaction_step(&txn, row))
        if (!g_hash_table_contains(except, digest_at(row, 0).hex))
            g_hash_table_add(layers, g_strdup(digest_at(row, 1).hex));
    return transaction_commit(&txn);
}

/* Few at a time, so that their removal fits in the log's reserve and delays no other change. */
GArray *pack_index_list_unused(struct pack_index *index, int64_t *cursor, struct error *err)
{
    g_autoptr(GArray) locations = g_array_new(FALSE, FALSE, sizeof(struct pack_location));

    TRANSACTION(txn, index->changes, err);
    sqlite3_stmt *row =
        transaction_query(&txn,
                          "SELECT " LOCATION_COLUMNS ", objects.id FROM objects "
                          "INDEXED BY objects_unused LEFT JOIN packs ON packs.id = pack "
                          "WHERE users = 0 AND objects.id > ? ORDER BY objects.id LIMIT 256",
                          "i", *cursor);
    while (transaction_step(&txn, row)) {
        struct pack_location location = location_at(row);

        g_array_append_val(locations, location);
        *cursor = sqlite3_column_int64(row, 5);
    }
    return transaction_commit(&txn) < 0 ? NULL : TAKE(locations);
}

int pack_index_remove_objects(struct pack_index *index, const GArray *locations, struct error *err)
{
    TRANSACTION(txn, index->changes, err);

    for (guint i = 0; i < locations->len; i++) {
        const struct pack_location *location = &g_array_index(locations, struct pack_location, i);
        const char *digest = location->entry.digest.hex;

        if (location->pack.hex[0])
            transaction_run(&txn,
                            "DELETE FROM objects WHERE digest = ? AND users = 0 "
                            "AND pack = (SELECT id FROM packs WHERE name = ?)",
                            "dd", digest, location->pack.hex);
        else
            transaction_run(&txn,
                            "DELETE FROM objects WHERE digest = ? AND users = 0 AND pack IS NULL",
                            "d", digest);
    }
    return transaction_commit(&txn);
}

int pack_index_measure_own(struct pack_index *index, GHashTable *ids, uint64_t *bytes,
                           struct error *err)
{
    g_autoptr(GHashTable) users = g_hash_table_new(NULL, NULL); /* by the object's number */
    GHashTableIter each;
    void *key;
    void *count;

    TRANSACTION(txn, index->changes, err);
    for (g_hash_table_iter_init(&each, ids); g_hash_table_iter_next(&each, &key, NULL);) {
        for (struct reader numbers = read_uses(&txn, key); numbers.size >= sizeof(uint64_t);) {
            void *number = GSIZE_TO_POINTER(get_u64(&numbers));
            size_t before = GPOINTER_TO_SIZE(g_hash_table_lookup(users, number));

            g_hash_table_insert(users, number, GSIZE_TO_POINTER(before + 1));
        }
    }
    for (g_hash_table_iter_init(&each, users); g_hash_table_iter_next(&each, &key, &count);) {
        sqlite3_stmt *row =
            transaction_query(&txn, "SELECT length FROM objects WHERE id = ? AND users = ?", "ii",
                              (int64_t)GPOINTER_TO_SIZE(key), (int64_t)GPOINTER_TO_SIZE(count));

        *bytes += transaction_step(&txn, row) ? (uint64_t)sqlite3_column_int64(row, 0) : 0;
    }
    return transaction_commit(&txn);
}
