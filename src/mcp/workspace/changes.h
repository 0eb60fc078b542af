/* Finds how a sandbox's workspace differs from its baseline, and renders that as a diff. */
#pragma once

#include "mcp/workspace/baseline.h"

struct change {
    char *path;
    struct version *before; /* NULL if the file was added. */
    struct version *after;  /* NULL if the file was deleted. */
};

/* Initialize with zeros. */
struct changes {
    GArray *list;    /* The struct change items, sorted by path. */
    json_t *skipped; /* [{path, reason}] for the files that can never be applied. */
};

/* Downloads the changed files. `only` is an array of relative paths to look at, or NULL for all. */
int changes_find(struct project *project, const struct baseline *baseline, struct client *client,
                 const struct target *target, const json_t *only, struct changes *out,
                 struct error *err);
void changes_clear(struct changes *changes);

/* Whether `only`, as changes_find takes it, includes `path`. */
bool changes_is_wanted(const json_t *only, const char *path);

/* Returns [{path, change}]. */
json_t *changes_describe(const struct changes *changes);

/* Returns a new baseline, which is `baseline` with the changes applied. */
struct baseline *changes_onto(const struct changes *changes, const struct baseline *baseline);

/*
 * Returns the changes as a unified diff of up to about `most` bytes. A diff that is cut ends with a
 * note, and sets `*truncated`. Free with g_free.
 */
char *diff_render(const struct changes *changes, size_t most, bool *truncated, struct error *err);
