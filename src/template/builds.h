/*
 * The builds that this daemon knows of, with their logs. A few threads run them, oldest first. Any
 * thread may call. A `tenant` reaches only its own builds, and NULL reaches all.
 */
#pragma once

#include "sandbox/supervisor.h"

struct builds *builds_new(struct supervisor *supervisor);

/* Cancels the running builds, and waits for their threads. */
void builds_free(struct builds *builds);

/*
 * These take the bodies of E2B's requests to create and to start a build, and answer as E2B does.
 */
json_t *builds_add(struct builds *builds, const char *tenant, const json_t *body,
                   struct error *err);
int builds_start(struct builds *builds, const char *tenant, const char *id, json_t *recipe,
                 struct error *err);

/* Returns the whole log, as [{timestamp, level, message}]. */
json_t *builds_log(struct builds *builds, const char *tenant, const char *id, struct error *err);

/*
 * Returns the builds of a template, oldest first, as E2B lists them. But their tags and sizes are
 * those that were asked for, and a size that was not is 0.
 */
json_t *builds_list(struct builds *builds, const char *template);

/*
 * Returns the status and a part of the log, as E2B does. Waits briefly for the build to end, so
 * that a build from the cache is ready at a client's first look.
 */
json_t *builds_status(struct builds *builds, const char *tenant, const char *id, size_t offset,
                      size_t limit, struct error *err);
