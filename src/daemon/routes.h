/* The route tables, for request_match. */
#pragma once

#include "api/http/request.h"

/* docs/openapi.yaml describes these. */
extern const struct route api_routes[];

/* These are served only to other nodes of a cluster, and are no part of the API. */
extern const struct route peer_routes[];
