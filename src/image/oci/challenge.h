/* The header WWW-Authenticate. */
#pragma once

#include "base/json.h"

/* {SCHEME: {PARAMETER: VALUE}}, with names in lower case. It takes what it can, and never fails. */
json_t *challenge_parse(const char *header);
