/* The agent's event loop. Its one thread waits for the workload only in order to freeze it. */
#pragma once

#include "base/error.h"

/* Serves the host. Returns only on failure. */
int server_run(struct error *err);
