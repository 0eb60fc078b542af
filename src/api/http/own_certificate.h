/* The certificate of a listener that has been given none. */
#pragma once

#include "api/http/listener.h"
#include "artifacts/artifacts.h"

/* The file in the home that has the authority which clients must trust. */
#define OWN_AUTHORITY_FILE "api-ca.pem"

/* Sets listener->tls, for the host's name and addresses and those in the settings, and writes that
 * file.
 */
int own_certificate_issue(struct artifacts *artifacts, struct listener *listener,
                          struct error *err);
