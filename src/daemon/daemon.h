/* The daemon: one host, served on the home's socket and on one more address if asked. */
#pragma once

#include "api/http/listener.h"

/*
 * Runs the daemon until a signal or a client stops it. `extra` may be without an address. Once the
 * daemon serves, `*ready` is closed, unless it is -1. Call this before any other thread exists.
 */
int daemon_run(struct listener *extra, int *ready, struct error *err);
