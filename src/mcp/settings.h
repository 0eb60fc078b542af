/* What the user allows a model to do. No argument of a tool can widen these settings. */
#pragma once

#include "client/client.h"

struct mcp_settings {
    json_t *request; /* The body of the request that creates a sandbox. */
    /* Runs on each sandbox that does not come from a fork or one of the model's snapshots. */
    int (*prepare)(const void *data, struct client *client, const struct target *target,
                   struct error *err);
    const void *prepare_data;
    const char *workspace; /* The project's folder, or NULL. */
    const char *stages;    /* The name of the set of stages that the model may use, or NULL. */
    bool write_back;
    bool no_git;
    bool no_ports;
    bool keep_snapshots;
    bool allow_shared;
    int64_t max_sandboxes;
    uint64_t max_output_bytes;
};
