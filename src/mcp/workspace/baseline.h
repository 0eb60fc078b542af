/* What a sandbox's workspace began as. It stays on the host, where a guest cannot change it. */
#pragma once

#include "client/client.h"
#include "mcp/workspace/version.h"

#define WORKSPACE_PATH "/workspace"

/* Never changed once it is shared. */
struct baseline {
    GHashTable *versions; /* by path */
    GHashTable *folders;  /* the set of all that are above them */
};

struct baseline *baseline_new(void);

/* Takes `version`. */
void baseline_add(struct baseline *baseline, const char *path, struct version *version);

/* NULL gives NULL. */
struct baseline *baseline_ref(struct baseline *baseline);
void baseline_unref(struct baseline *baseline);
DEFINE_CLEANUP(struct baseline *, baseline_unref)

/* Copies the project, as it is now, into a sandbox. */
struct baseline *baseline_copy_in(struct project *project, struct client *client,
                                  const struct target *target, struct error *err);

/* Starts a relative path in the workspace, unless `baseline` is NULL. Free with g_free. */
char *workspace_resolve(const struct baseline *baseline, const char *path);
