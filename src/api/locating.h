/* Finding the node that holds a sandbox. */
#pragma once

#include "api/request.h"

/*
 * Sets `*holder` to that node's record if it is another. If nobody holds the sandbox, returns its
 * entry instead. Otherwise returns JSON's null: it is here, or there is no such sandbox.
 */
json_t *locating_find(struct cluster *cluster, const char *reference, json_t **holder,
                      struct error *err);

/*
 * Begins to pass the request to the holder, unless that is this node. One that nobody holds is
 * taken by a node that could resume it. See passage_begin for `body`.
 */
int locating_holder(struct request *request, const char *reference, const GByteArray *body,
                    struct error *err);

/* What a node needs to resume the sandbox of that entry. */
json_t *locating_wish(const json_t *entry);
