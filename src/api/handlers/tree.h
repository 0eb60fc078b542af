/* The tree of sandboxes and snapshots. */
#pragma once

#include "api/http/request.h"

/* A history's summary, as the API shows a sandbox in the tree. */
json_t *tree_node(const json_t *summary);

/* Adds to a summary what is true of a live sandbox now. */
void tree_update_summary(const struct request *request, const struct sandbox_record *record,
                         json_t *summary);

/*
 * Brings the history up to date for reading, with the steps of `reference` unless that is NULL.
 * Returns why it may still be incomplete, or JSON's null.
 */
json_t *tree_catch_up(const struct request *request, const char *reference);
