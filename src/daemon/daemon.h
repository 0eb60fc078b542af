/* The daemon: one host, served on the home's socket and on one more address if asked. */
#pragma once

#include "api/http/listener.h"

/*
 * Runs the daemon until a signal or a client stops it. `extra` may be without an address. Once the
 * daemon serves, `*ready` is closed, unless it is -1. After a signal, the running sandboxes are
 * paused if their VMMs got the signal too, or if `pause_on_signal` is set. Call this before any
 * other thread exists.
 */
int daemon_run(struct listener *extra, bool pause_on_signal, int *ready, struct error *err);
