/*
 * Turns the server's create request into the one for a tool call. A call's arguments and its
 * snapshot or stage can narrow the network and the size, and can never widen them.
 */
#pragma once

#include "mcp/invocation.h"

/* Initialize with zeros. */
struct narrowed {
    json_t *body;
    json_t *rules; /* A policy that the create request cannot carry, or NULL. */
};

/* `source` describes the snapshot or the stage to start from, and is NULL for the server's --from.
 */
int narrowed_build(struct invocation *invocation, const json_t *source, struct narrowed *out,
                   struct error *err);

/* Gives the new sandbox its `rules`. Until then it can reach less than they allow. */
int narrowed_finish(const struct narrowed *narrowed, struct client *client, const char *id,
                    struct error *err);
void narrowed_clear(struct narrowed *narrowed);
