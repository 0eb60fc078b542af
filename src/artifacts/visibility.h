/*
 * Which images, snapshots and volumes a key sees: its own, and those of the administrator's that
 * are shared with it. A `key` of NULL is the administrator, who sees all under their stored names.
 */
#pragma once

#include "artifacts/api_keys.h"

/* Returns the rows of `table` that the key sees, in the order of their stored names. */
json_t *visibility_list(struct artifacts *artifacts, const struct api_key *key,
                        enum catalog_table table, struct error *err);

/*
 * These return the stored name that `name` means to the key, which need not exist. A key's own
 * thing hides a shared one of the same name. A *source* is an image, a snapshot or a template. Free
 * with g_free.
 */
char *visibility_resolve_source(struct artifacts *artifacts, const struct api_key *key,
                                const char *name, struct error *err);
char *visibility_resolve_volume(struct artifacts *artifacts, const struct api_key *key,
                                const char *name, struct error *err);
