/*
 * The certificate authorities of a home, or of all nodes of a cluster. Guests trust the brokers',
 * and clients the API's. They differ, so that neither can vouch for the other's servers.
 */
#pragma once

#include "base/certificate.h"
#include "store/catalog.h"

/* Loads the authority in `setting`, and first makes it if need be. Clear `out` after a failure too.
 */
int authorities_load(struct catalog *catalog, const char *setting, const char *subject,
                     struct certificate *out, struct error *err);
