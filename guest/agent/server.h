/* The agent's event loop: one thread, which never waits for a workload process but to freeze it. */
#pragma once

#include "base/error.h"

/* Serves the host. Returns only on failure. */
int server_run(struct error *err);
