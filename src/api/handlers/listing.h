/* Lists of sandboxes, as arrays of struct sandbox_info. */
#pragma once

#include "api/http/request.h"

/* The sandboxes of all nodes, the oldest first. */
GPtrArray *listing_all(const struct request *request, struct error *err);

/* Whether `labels` has all that `filter`, the query's "metadata", asks for. */
bool listing_labels_match(const json_t *labels, const char *filter);

/* Refuses an unknown name in the query's "state". */
int listing_check_states(struct request *request, struct error *err);

/* As listing_all, but for a tenant only its own sandboxes. */
GPtrArray *listing_visible(const struct request *request, struct error *err);
