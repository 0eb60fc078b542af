/* How a sandbox's workspace differs from its baseline. */
#pragma once

#include "mcp/workspace/baseline.h"

struct change {
    char *path;
    struct version *before; /* NULL if it was added */
    struct version *after;  /* NULL if it was deleted */
};

/* Start it zeroed. */
struct changes {
    GArray *list;    /* in the order of their paths */
    json_t *skipped; /* [{path, reason}]: what could never be applied */
};

/* `only` is an array of relative paths, or NULL for all. */
int changes_find(struct project *project, const struct baseline *baseline, struct client *client,
                 const struct target *target, const json_t *only, struct changes *out,
                 struct error *err);
void changes_clear(struct changes *changes);

/* [{path, change}] */
json_t *changes_describe(const struct changes *changes);

/* The baseline with them in it. */
struct baseline *changes_onto(const struct changes *changes, const struct baseline *baseline);
