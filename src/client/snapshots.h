/* The calls for snapshots that more than one command makes. */
#pragma once

#include "client/client.h"

#define SNAPSHOTS_PATH "/ramet/v1/snapshots"

struct snapshot_options {
    bool disk_only;
    bool replace;
    bool allow_shared;
};

/* These return descriptions, as `ramet snapshot inspect` prints them. */
json_t *snapshot_client_create(struct client *client, const char *sandbox, const char *name,
                               const struct snapshot_options *options, struct error *err);
json_t *snapshot_client_description(const json_t *view, struct error *err);

/* Fails if a snapshot could not be given this name now. */
int snapshot_client_check_name(struct client *client, const char *name, bool replace,
                               struct error *err);
