/* Makes X.509 certificates, each with a new P-256 key. Any thread may call. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <openssl/types.h>

struct certificate {
    X509 *x509;
    EVP_PKEY *key;
};

/* The same as two PEM texts. */
struct certificate_pem {
    char *certificate;
    char *key;
};

void certificate_clear(struct certificate *certificate);
void certificate_pem_clear(struct certificate_pem *pem);

/*
 * Makes a server's certificate that `authority` signs and that never expires. `hosts` are its names
 * and addresses, and end with NULL.
 */
int certificate_issue_lasting(const struct certificate *authority, const char *const *hosts,
                              struct certificate_pem *out, struct error *err);

/* Makes an authority that never expires. Its subject is `name`, of at most 64 characters. */
int certificate_authority(const char *name, struct certificate_pem *out, struct error *err);

/* Clear `out` after a failure of these two as well. */
int certificate_parse(const struct certificate_pem *pem, struct certificate *out,
                      struct error *err);

/* Returns the certificate without its key, in PEM. Free it with g_free. */
char *certificate_public_text(const struct certificate *certificate, struct error *err);

/* Makes a server's certificate for `host`, which `authority` signs and which lasts a month. */
int certificate_issue(const struct certificate *authority, const char *host,
                      struct certificate *out, struct error *err);
