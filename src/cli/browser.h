/* Opens a URL that holds a secret in the desktop's browser. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

bool browser_is_at_hand(void);

/*
 * Every user can read a command line, so the browser is given a port on loopback instead, which
 * redirects this user alone to `url`. Blocks until the browser has asked, for up to 30 s.
 */
int browser_open(const char *url, struct error *err);
