/* The builds that this daemon knows of, with their logs. Each runs on a thread. Any thread may
 * call. */
#pragma once

#include "sandbox/supervisor.h"

struct builds *builds_new(struct supervisor *supervisor);

/* Ends those that are running. */
void builds_free(struct builds *builds);

/* These take the bodies of E2B's requests, and answer as it does. */
json_t *builds_add(struct builds *builds, const json_t *order, struct error *err);
int builds_start(struct builds *builds, const char *id, json_t *recipe, struct error *err);

/* Waits a moment for the end, so that a build from the cache is ready at a client's first look. */
json_t *builds_status(struct builds *builds, const char *id, size_t offset, size_t limit,
                      struct error *err);
