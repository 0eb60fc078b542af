/* Brings the project's later changes into a guest's workspace. Nothing on the host is written. */
#pragma once

#include "mcp/workspace/baseline.h"

struct sync_request {
    struct project *project;
    const struct baseline *baseline;
    struct client *client;
    const struct target *target;
    const json_t *only; /* As for changes_find. */
    bool overwrite;     /* The project's version replaces a file that the guest has changed too. */
};

/* Initialize with zeros. */
struct synced {
    struct baseline *baseline; /* The old one, with the project's version of each of `paths`. */
    GPtrArray *paths;          /* What was written or deleted. */
    json_t *changes;           /* [{path, change}] for `paths`. */
    json_t *skipped;           /* [{path, reason}] for the project's other changes. */
};

/*
 * After a failure part-way the old baseline is still safe to use, and the same call does the rest:
 * a file that is the same on both sides is no conflict, in either direction.
 */
int sync_changes(const struct sync_request *request, struct synced *out, struct error *err);
void synced_clear(struct synced *synced);

/* Deletes the guest's files that the project neither has nor ignores. */
int sync_remove_leftovers(struct project *project, struct client *client,
                          const struct target *target, struct error *err);
