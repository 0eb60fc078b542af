/*
 * Which sandboxes use a volume. One may write to it, or many may read it. Their children, and
 * sandboxes from their snapshots, have private views, which only keep it from being removed.
 * A sandbox's record is its claim, so no claim can outlast its sandbox. Any thread may call.
 */
#pragma once

#include "sandbox/supervisor.h"

/* Returns [{id, name, mode}] for the volume with this row, out of an array of struct sandbox_info.
 */
json_t *volume_users_list(const GPtrArray *infos, const json_t *row);

/* Returns the one of `users` that is the volume's writer, or NULL. */
const json_t *volume_users_writer(const json_t *users);

/* Fails, naming the user, if a sandbox other than `except` writes. `except` may be NULL. */
int volume_users_refuse_writer(struct supervisor *supervisor, const json_t *row, const char *except,
                               struct error *err);

/* Fails if a new sandbox with this record could not have its volumes. */
int volume_users_check(struct supervisor *supervisor, const struct sandbox_record *record,
                       struct error *err);

/*
 * Checks that again, once every node can see the sandbox, and makes it the writer of the volumes
 * that it has asked to write.
 */
int volume_users_admit(struct supervisor *supervisor, const struct sandbox_record *record,
                       struct error *err);

/* Removes a volume, unless a sandbox uses it. */
int volume_users_remove(struct supervisor *supervisor, const char *name, struct error *err);
