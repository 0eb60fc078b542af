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

/* The same, but does nothing unless the sandbox is that volume's writer. */
int volume_commit_as_writer(struct supervisor *supervisor, struct sandbox *sandbox,
                            const char *volume, struct error *err);

/*
 * Commits each volume whose writer the sandbox is, and leaves its disk closed to writes, so that
 * none is lost. Whatever the result, volume_commit_reopen must follow unless the sandbox is
 * removed.
 */
int volume_commit_last(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err);
void volume_commit_reopen(struct supervisor *supervisor, struct sandbox *sandbox);

/*
 * As volume_commit_last, for a sandbox that has to end. If that fails or is slow, the guest is
 * synced and killed, and its disk is read. If that fails too, the sandbox is left as failed or
 * paused, and must not be removed. With `expired`, returns 1 instead of killing a sandbox whose
 * time to live has been extended meanwhile.
 */
int volume_commit_before_end(struct supervisor *supervisor, struct sandbox *sandbox, bool expired,
                             struct error *err);
