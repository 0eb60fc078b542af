/* Answers to a registry's challenges. Any thread may call. */
#pragma once

#include "image/oci/registry.h"

/* Start it zeroed. */
struct login {
    GMutex lock;
    char *authorization;
};

/* For the next request; NULL until one has been challenged. Free with g_free. */
char *login_authorization(struct login *login);

int login_answer(struct login *login, const struct registry_access *access, const char *challenge,
                 struct error *err);

/* Sets `err` from a status that is no success. ERROR_UNAVAILABLE is one that may pass. Returns -1.
 */
int login_explain(const struct registry_access *access, const struct fetch_result *result,
                  struct error *err);
