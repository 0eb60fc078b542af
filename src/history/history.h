/*
 * The history of a home's sandboxes, and its events. Writes wait in a queue, which a thread stores
 * in batches, so no writer waits for the disk or learns of its failure. Any thread may call.
 * journal.h writes a sandbox's steps, and query.h reads them.
 */
#pragma once

#include "config/config.h"
#include "history/tables.h"

#include <stdatomic.h>

/* Shares the history with the other nodes. src/cluster/shared_history.c provides it. All block. */
struct history_share {
    /* Has all nodes publish their summaries, and the steps of `reference` unless that is NULL. */
    int (*gather)(struct history_share *share, const char *reference, struct error *err);
    /* Reads the summaries that have been published since the last call. */
    int (*refresh)(struct history_share *share, struct error *err);
    /* Reads a sandbox's published steps, if this host lacks any. */
    int (*fetch)(struct history_share *share, const char *id, struct error *err);
    /* Deletes what has been published of a sandbox. */
    int (*drop)(struct history_share *share, const char *id, struct error *err);
};

struct history {
    const struct config_history *config;
    struct database *database; /* NULL if it could not be opened */
    struct error open_error;
    bool has_gap;                /* the last daemon may not have stored all that happened */
    struct history_share *share; /* NULL outside a cluster; set while no other thread reads it */
    _Atomic int64_t new_bytes;   /* stored since retention.h last applied the limits */
    GThread *writer;

    GMutex writing; /* held while a batch is stored */
    bool is_failing;

    GMutex lock; /* guards the fields below */
    GCond changed;
    GQueue queue;
    size_t queued_bytes;
    json_t *reserves_used; /* bytes by tenant, queued beyond the limit since the last batch */
    bool closing;
};

/* Borrows `config`. Fails only for a newer format: a daemon can work without its history. */
struct history *history_open(int dir, const struct config_history *config, struct error *err);
void history_close(struct history *history);

/* What the files of the history in `dir` take on the disk. */
uint64_t history_disk_bytes(int dir);

/* Whether new steps are kept. */
bool history_is_on(const struct history *history);

/* Fails if there is no database to read. */
int history_require(const struct history *history, struct error *err);

/*
 * These queue a write, and take a copy of the JSON. They return false if the queue is full, as it
 * is once the disk has been full for long. Each tenant then has a reserve, so that none can crowd
 * out the others. `tenant` may be NULL.
 */
bool history_put_summary(struct history *history, const json_t *summary);
bool history_put_step(struct history *history, const char *tenant, const char *id, int64_t step,
                      enum history_kind kind, const json_t *body);

/* Queues an event, and drops the one that is `kept` places before it. `tenant` may be NULL. */
void history_put_event(struct history *history, const char *tenant, const json_t *event,
                       int64_t kept);

/* Returns the stored events of one tenant, or with NULL of all, oldest first. */
json_t *history_events(struct history *history, const char *tenant);

/* Stores all that is queued. After a failure it stays queued. */
int history_flush(struct history *history, struct error *err);
