/* An OpenSSL configuration that includes the image's own, and adds our provider to it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/*
 * Writes one into `folder`, which holds the provider, unless it is there already. `chosen` is the
 * user's OPENSSL_CONF, or NULL. False if the original is to be left alone: it selects FIPS or a
 * generator of its own, or is beyond what is understood here.
 */
bool openssl_config_provide(const char *chosen, const char *folder, char path[PATH_MAX]);
