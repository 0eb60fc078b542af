/* Runs the commands that config.ini names for a credential. Each call blocks. */
#pragma once

#include "base/json.h"

enum { CREDENTIAL_MAX_BYTES = 16 * 1024 };

struct issuer_call {
    const char *command; /* a line of words; no shell reads it */
    int64_t timeout_ms;
    int cwd;
    const json_t *row; /* the credential's row in the catalog */
};

/* Even after a failure, `secret` has what the command printed. No error quotes the secret. */
int issuer_issue(const struct issuer_call *call, GString *secret, struct error *err);
int issuer_revoke(const struct issuer_call *call, const void *secret, size_t size,
                  struct error *err);
