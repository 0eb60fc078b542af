/*
 * Delivers this node's events to the webhooks. The kept events are the queue, and each webhook has
 * a cursor into them in this home's catalog. A webhook that is behind has a thread of its own.
 */
#pragma once

#include "webhook/webhooks.h"

struct deliverer *deliverer_new(struct artifacts *artifacts);

/* Starts a thread for each webhook that is behind. One thread calls this, at intervals. */
void deliverer_poll(struct deliverer *deliverer);

/* Breaks off the attempts under way, which the next daemon repeats, and joins the threads. */
void deliverer_free(struct deliverer *deliverer);

/*
 * Returns this node's {delivered, dropped, error} for a webhook. `error` is of the last attempt, or
 * null. Any thread may call.
 */
json_t *deliverer_describe(struct artifacts *artifacts, const char *id);
