/* One call of a tool, on a thread of its own. */
#pragma once

#include "mcp/holdings.h"

#include <stdatomic.h>

struct invocation {
    struct holdings *holdings;
    const struct mcp_settings *settings;
    json_t *arguments; /* checked against the tool's schema, with its defaults */
    struct client *client;
    atomic_bool cancelled;

    const json_t *progress_token; /* NULL if the client wants none */
    int64_t steps;
    int64_t reported_ms;
    char status[200];
};

/* Says what it is doing now. That is repeated each few seconds, while a call to the daemon lasts.
 */
void invocation_report(struct invocation *invocation, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A client that reports progress and obeys a cancellation. Starts the daemon if need be. */
struct client *invocation_new_client(struct invocation *invocation, struct error *err);

/* The sandbox that the argument sandbox_id names. */
struct holding *invocation_sandbox(const struct invocation *invocation, struct error *err);
