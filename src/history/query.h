/* Reads the history. Every call blocks, and sees what history_flush has stored. */
#pragma once

#include "history/history.h"

/*
 * Returns a sandbox's summary with the member `last_step`, or ERROR_NOT_FOUND. query_find also
 * takes a prefix of an id, or a name, which means the latest sandbox that had it. As elsewhere, a
 * reference after a tenant finds only that tenant's sandboxes.
 */
json_t *query_summary(struct history *history, const char *id, struct error *err);
json_t *query_find(struct history *history, const char *reference, struct error *err);

/*
 * Calls `visit` with the summary of each sandbox of `tenant`, or with NULL of all, that has ended,
 * the latest first. Returns how many were left once `visit` returned false. `visit` must not block.
 */
int64_t query_ended(struct history *history, const char *tenant,
                    bool (*visit)(void *data, json_t *summary), void *data, struct error *err);

struct page_request {
    int64_t after;  /* only steps above this one */
    int64_t before; /* only steps below this one */
    bool forward;   /* the first of those steps, and not the last */
    unsigned kinds; /* a bit for each enum history_kind; 0 for all */
    size_t limit;
};

/*
 * Returns steps of a sandbox and its ancestors, in ascending order, and sets `*more` if the limit
 * has left any out. The cost follows the page, and the ancestors that lie after it.
 */
json_t *query_page(struct history *history, const char *id, const struct page_request *request,
                   bool *more, struct error *err);

/* Returns {STEP: the stored step} for the commands of a sandbox that have no end yet. */
json_t *query_running(struct history *history, const char *id, struct error *err);
