/*
 * Makes and finds the daemon's copies of host folders; see proto/folder.h. A client names a folder
 * by a key of its own making. Any thread may call.
 */
#pragma once

#include "artifacts/artifacts.h"
#include "image/oci/checksum.h"

/* Returns the listing. */
GString *folders_list(struct artifacts *artifacts, const char *key, struct error *err);

/*
 * Applies `changes` to the version `base`, which is empty for none. Returns {digest, device_bytes}
 * of the result. ERROR_CONFLICT if that version is gone, so that the client has to begin again.
 */
json_t *folders_update(struct artifacts *artifacts, const char *key, const char *base,
                       const struct blob *changes, int hangup_fd, struct error *err);

/* Pins a version that folders_update has returned lately, and returns the same. */
json_t *folders_find(struct artifacts *artifacts, const char *key, const char *digest,
                     struct error *err);
