/* Lists of sandboxes, as arrays of struct sandbox_info. */
#pragma once

#include "api/http/request.h"

/* The sandboxes of all nodes, the oldest first. */
GPtrArray *listing_all(const struct request *request, struct error *err);

/* As listing_all, but for a tenant only its own sandboxes. */
GPtrArray *listing_visible(const struct request *request, struct error *err);

/*
 * As listing_all, for clients without a key: however many ask, one list is made at a time, and is
 * shared. Returns NULL after a failure. The caller must not change the list.
 */
GPtrArray *listing_shared(const struct request *request);
