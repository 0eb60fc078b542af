/*
 * A sandbox's writes to a volume lie on its own disk until they are committed. A commit makes the
 * volume what the sandbox sees at one moment. Every call blocks, and takes the sandbox's `busy`.
 */
#pragma once

#include "sandbox/supervisor.h"

/* Whether the sandbox has asked to write to any volume. Does not block. */
bool volume_commit_is_needed(const struct sandbox *sandbox);

/* Commits the sandbox's view of a volume, which may be private, unless another sandbox writes. */
int volume_commit(struct supervisor *supervisor, struct sandbox *sandbox, const char *volume,
                  struct error *err);

/* Commits each volume whose writer the sandbox is. */
int volume_commit_all(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);

/*
 * As volume_commit_all, for a sandbox that has to end. If that fails, its VM is killed and its disk
 * is read. If that fails too, the sandbox is left as failed or paused, and must not be removed.
 */
int volume_commit_before_end(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct error *err);
