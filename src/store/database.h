/* One connection to an SQLite file in the home, with its prepared statements. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <sqlite3.h>
#include <stdbool.h>

struct database;

/* Opens or creates `name` in `dir`, and borrows both. A corrupt file is ERROR_DAMAGED. */
struct database *database_open(int dir, const char *name, struct error *err);
void database_close(struct database *database);

/*
 * A transaction holds the connection's lock, and is rolled back unless it is committed. After its
 * first failure, its other calls do nothing, and transaction_commit reports that failure.
 */
struct transaction {
    struct database *database;
    bool failed;
    struct error *err;
};

struct transaction transaction_begin(struct database *database, struct error *err);
int transaction_commit(struct transaction *transaction);
void transaction_end(struct transaction *transaction);

#define TRANSACTION(name, database, err) \
    AUTO(transaction_end) struct transaction name = transaction_begin(database, err)

/*
 * Binds the arguments to `sql`, which must be a constant, and returns the statement for
 * transaction_step. `types` has a letter for each argument: i for an int64_t, t for a text, d for a
 * digest's text that is stored as bytes, and b for a GBytes.
 */
sqlite3_stmt *transaction_query(struct transaction *transaction, const char *sql, const char *types,
                                ...);

/* Returns true if the statement has another row. */
bool transaction_step(struct transaction *transaction, sqlite3_stmt *statement);

/* Runs a statement that has no rows. */
#define transaction_run(transaction, ...) \
    ((void)transaction_step(transaction, transaction_query(transaction, __VA_ARGS__)))

/* Runs statements outside a transaction, before any other thread has the connection. */
int database_execute(struct database *database, const char *sql, struct error *err);
