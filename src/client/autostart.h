/* Finding the daemon in RAMET_HOME, and starting it on first use. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Returns a descriptor for the home once its daemon answers. See client_new for `start`. */
int autostart_connect(const char *home, bool start, struct error *err);
