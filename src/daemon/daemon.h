/* The daemon: one host, served on the home's socket and on one more address if asked. */
#pragma once

#include "api/http/listener.h"

/*
 * Runs until a signal or a client stops it. `extra` may have no address. Once it is serving, it
 * closes
 * `*ready`, unless that is -1. Call it before any other thread exists.
 */
int daemon_run(struct listener *extra, int *ready, struct error *err);
