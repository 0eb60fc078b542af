/*
 * Volumes by name. A row has a volume's present version, and the sandbox that last became its
 * writer. `serial` tells a volume from an earlier one of the same name. Any thread may call.
 */
#pragma once

#include "artifacts/api_keys.h"
#include "proto/folder.h"
#include "volume/draft.h"

/* Returns a volume's row, and pins its version. */
json_t *volumes_find(struct artifacts *artifacts, const char *name, struct error *err);
json_t *volumes_list(struct artifacts *artifacts, const struct api_key *key, struct error *err);

/* `files` is a literal layer as a tar archive, or NULL. `max_bytes` is 0 for no limit. */
json_t *volumes_create(struct artifacts *artifacts, const char *name, int64_t max_bytes,
                       const struct blob *files, struct error *err);

/* A change that no quota refuses, although it may take a little space until it is compacted. */
enum { VOLUME_ADDS_NO_FILES = 2 };

/* Edits a copy of a row. Returns 0 if nothing has changed, and otherwise 1 or the value above. */
typedef int volume_edit(json_t *row, void *data, struct error *err);

/*
 * Changes a row, and returns it as it then is. If another node changes the row meanwhile, `edit`
 * runs again. It runs under a lock for that name.
 */
json_t *volumes_change(struct artifacts *artifacts, const char *name, volume_edit *edit, void *data,
                       struct error *err);

/* For an edit: applies the draft to `base`, and makes the result the version in `row`. */
int volumes_apply(json_t *row, struct draft *draft, const char *base, struct error *err);

/* Removes the row if `check`, an edit that changes nothing, accepts it. */
int volumes_remove(struct artifacts *artifacts, const char *name, volume_edit *check, void *data,
                   struct error *err);

/* The lock for the row of this name. */
GMutex *volumes_lock(struct artifacts *artifacts, const char *name);
