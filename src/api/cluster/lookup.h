/* Finding the node that holds a sandbox. */
#pragma once

#include "api/http/request.h"

/*
 * Sets `*holder` to that node's record if it is another. If nobody holds the sandbox, returns its
 * entry instead. Otherwise returns JSON's null: it is here, or there is no such sandbox.
 */
json_t *lookup_find(struct cluster *cluster, const char *reference, json_t **holder,
                    struct error *err);

/*
 * Begins to pass the request to the holder, unless that is this node. One that nobody holds is
 * taken by a node that could resume it. See proxy_begin for `body`.
 */
int lookup_owner(struct request *request, const char *reference, const GByteArray *body,
                 struct error *err);

/* What a node needs to resume the sandbox of that entry. */
json_t *lookup_wish(const json_t *entry);
