/*
 * The tables of history.db, and the writes that several modules make.
 *
 * A sandbox has a *summary*, which is a JSON object, and *steps*. Its history continues that of its
 * *base*, whose steps up to `base_step` it shares, so its own steps are numbered from there.
 */
#pragma once

#include "base/json.h"
#include "store/database.h"

#define HISTORY_FILE "history.db"

/* These numbers are stored, so only append. */
enum history_kind {
    STEP_START,
    STEP_COMMAND,
    STEP_CODE,
    STEP_FILE,
    STEP_EGRESS,
    STEP_FORK,
    STEP_SNAPSHOT,
    STEP_ROLLBACK,
    STEP_STATE,
    STEP_END,
    STEP_GAP,
    STEP_KIND_COUNT,
};

/* The condition of an index of the commands without an end. A text's quotation marks are escaped.
 */
#define STEP_IS_RUNNING "kind = 1 AND INSTR(body, '\"state\":\"running\"')"

const char *history_kind_name(enum history_kind kind);

/* Values of the column `unshared`, which says how soon a cluster should be told of a change. */
enum { UNSHARED_SENDING = -1, UNSHARED_STEPS = 1, UNSHARED_URGENT = 2 };

/* Opens or creates the file. A newer format is ERROR_UNSUPPORTED, and is left untouched. */
struct database *tables_open(int dir, struct error *err);

/* Parses a column that holds JSON. Returns NULL if it is empty. */
json_t *tables_json(sqlite3_stmt *row, int column);
const char *tables_text(sqlite3_stmt *row, int column);

/* Adds the sandbox, or replaces its summary. */
void tables_put_summary(struct transaction *transaction, const json_t *summary);
void tables_mark_unshared(struct transaction *transaction, const char *id, int level);

/*
 * Adds or replaces a step, unless it has been dropped. `segment` is 0 for a step of this host's,
 * which no step from a segment replaces; see segments.h.
 */
void tables_put_step(struct transaction *transaction, const char *id, int64_t step,
                     enum history_kind kind, int64_t segment, const char *body);

/* Drops the steps above `kept` up to `dropped`, and all between those and the ones dropped before.
 */
void tables_drop_steps(struct transaction *transaction, const char *id, int64_t kept,
                       int64_t dropped);

/*
 * If a sandbox's steps take more than `most_bytes`, drops some from the middle. The first are
 * kept, because its descendants share them. Returns whether any were dropped.
 */
bool tables_trim(struct transaction *transaction, const char *id, int64_t most_bytes);
