/*
 * The git repository in a guest's workspace. The guest's own git makes it from the copied files, so
 * nothing of the host's repository or settings can be in it. A repository that came with the image
 * is left alone.
 *
 * A sandbox is useful without git, so both functions fail only if they are cancelled. They add any
 * other failure to `notes`, which may be NULL.
 */
#pragma once

#include "mcp/workspace/baseline.h"

/* Makes the repository if there is none, and commits the files of `baseline`. */
int history_begin(struct client *client, const struct target *target,
                  const struct baseline *baseline, json_t *notes, struct error *err);

/* Commits `paths` as they are now, and nothing else that is staged. Some may have been deleted. */
int history_add(struct client *client, const struct target *target, const GPtrArray *paths,
                json_t *notes, struct error *err);
