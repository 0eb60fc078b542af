/* The logins that `docker login` has stored. */
#pragma once

#include "base/json.h"
#include "image/oci/reference.h"

/* {username, password}, {identity_token}, or JSON's null if there is none for this registry. */
json_t *docker_login_find(const struct reference *reference, struct error *err);
