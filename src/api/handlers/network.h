/* A sandbox's network, in E2B's terms and in ramet's. */
#pragma once

#include "api/http/request.h"

/* The policy that the body of a create asks for. `inherits` gets what it leaves to a snapshot. */
json_t *network_from_create(const json_t *body, unsigned *inherits, struct error *err);
