/* A listener's certificate chain and key, as PEM text. */
#pragma once

#include "base/error.h"

struct tls {
    char *certificate;
    char *key;
};

/* Checks that the two belong together, which the HTTP server would not explain. */
int tls_load(const char *certificate_path, const char *key_path, struct tls *out,
             struct error *err);
void tls_clear(struct tls *tls);
