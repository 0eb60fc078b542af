/* Reaches the daemon of a home, and starts it if it is not running. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/*
 * Returns a descriptor of the home once its daemon answers. `*socket` gets the connection that
 * showed this, or -1 if there is none. The caller closes both. Without `start`, a missing daemon is
 * ERROR_NOT_RUNNING.
 */
int autostart_connect(const char *home, bool start, int *socket, struct error *err);
