/*
 * A baseline is the content that a sandbox's workspace started with. It stays on the host, where a
 * guest cannot change it. This module copies a project into a sandbox, and lists what is there
 * later.
 */
#pragma once

#include "client/client.h"
#include "mcp/workspace/project.h"

#define WORKSPACE_PATH "/workspace"

/* Immutable once it is shared. */
struct baseline {
    GHashTable *versions; /* A struct version for each path. */
    GHashTable *folders;  /* The set of all parent folders of those paths. */
};

struct baseline *baseline_new(void);

/* Takes ownership of `version`. */
void baseline_add(struct baseline *baseline, const char *path, struct version *version);

/* Accepts NULL, and then returns NULL. */
struct baseline *baseline_ref(struct baseline *baseline);
void baseline_unref(struct baseline *baseline);
DEFINE_CLEANUP(struct baseline *, baseline_unref)

/* Returns a baseline with the same versions, which the caller may change until it shares it. */
struct baseline *baseline_copy(const struct baseline *baseline);

/* Adds all versions of `more`. */
void baseline_update(struct baseline *baseline, const struct baseline *more);

/*
 * Copies the project's current files into a sandbox, and returns them as a baseline. `paths` is
 * NULL for all files, or names some that project_list has returned. With `touch`, the copies are
 * dated now, so that they are newer than anything that the guest has built.
 */
struct baseline *baseline_copy_in(struct project *project, GPtrArray *paths, bool touch,
                                  struct client *client, const struct target *target,
                                  struct error *err);

/*
 * Returns the entries of the files and links in a guest's workspace, by relative path. Leaves out
 * .git, and paths that the project ignores unless the baseline has them. Entries that cannot be
 * copied to the host are added to `skipped`. The guest is untrusted, so each path is checked.
 */
json_t *walk_workspace(struct project *project, const struct baseline *baseline,
                       struct client *client, const struct target *target, json_t *skipped,
                       struct error *err);

/* Adds {path, reason} to `skipped`. */
void walk_skip(json_t *skipped, const char *path, const char *reason);
