/* Reads the logins that `docker login` has stored. */
#pragma once

#include "base/json.h"
#include "image/oci/reference.h"

/*
 * Returns {username, password}, {identity_token}, or JSON's null if this registry has no login. May
 * run a credential helper.
 */
json_t *docker_login_find(const struct reference *reference, struct error *err);
