/* One call of a tool, on a thread of its own. */
#pragma once

#include "mcp/mcp_session.h"

#include <stdatomic.h>

struct invocation {
    struct mcp_session *session;
    const struct mcp_settings *settings;
    json_t *arguments; /* Checked against the tool's schema, with the defaults filled in. */
    struct client *client;
    atomic_bool cancelled;
    json_t
        *content; /* If the tool sets it, the model is shown this instead of the result's JSON. */

    const json_t *progress_token; /* NULL if the MCP client wants no progress. */
    int64_t steps;
    int64_t reported_ms;
    char status[200];
};

/*
 * Reports the tool's progress. The report is repeated every few seconds during a call to the
 * daemon.
 */
void invocation_report(struct invocation *invocation, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns a client that reports progress and obeys cancellation. Starts the daemon if necessary. */
struct client *invocation_new_client(struct invocation *invocation, struct error *err);

/* Returns a new reference to the sandbox that the argument sandbox_id names. */
struct mcp_sandbox *invocation_sandbox(const struct invocation *invocation, struct error *err);

/* As invocation_sandbox, and waits for the sandbox's `busy`. End with mcp_sandbox_unlock. */
struct mcp_sandbox *invocation_lock_sandbox(struct invocation *invocation, struct error *err);

/* Returns the argument `name` as a path, which starts in the workspace if there is one. */
char *invocation_path(const struct invocation *invocation, const char *name);

/* A tool blocks until it is done, and returns its structured result. */
typedef json_t *tool(struct invocation *invocation, struct error *err);
