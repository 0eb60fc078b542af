/* Sends host folders to the daemon. Each call blocks, and `path` may be a link to a folder. */
#pragma once

#include "client/client.h"

/* Creates a volume with the folder's contents, and returns the API's answer. */
json_t *client_volume_upload(struct client *client, const char *name, uint64_t size_bytes,
                             const char *path, struct error *err);

/*
 * Brings the daemon's copy of the folder up to date. Returns {folder, key, digest}, by which a
 * sandbox's mount names that version.
 */
json_t *client_folder_update(struct client *client, const char *path, struct error *err);
