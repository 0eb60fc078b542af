/* One attempt to deliver an event. */
#pragma once

#include "base/curl.h"
#include "webhook/webhooks.h"

#include <stdatomic.h>

/* Keeps a connection from one attempt to the next. One thread at a time may use it. */
struct poster {
    CURLM *connections;
    const struct config_network *settings;
    const atomic_bool *stop; /* ends an attempt at once */
};

struct poster poster_new(const struct config_network *settings, const atomic_bool *stop);
void poster_clear(struct poster *poster);

/*
 * Signs and sends `body`, for the webhook's `key` or with NULL for the administrator. Follows no
 * redirect. Fails with ERROR_UNAVAILABLE if the receiver is away or busy, and with another kind if
 * it has refused this event or may not be reached. Blocks.
 */
int poster_send(struct poster *poster, const struct webhook *webhook, const struct api_key *key,
                const char *body, struct error *err);
