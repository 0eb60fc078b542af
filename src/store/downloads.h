/*
 * RAMET_HOME/downloads: a cache of OCI layers and uploads, all of which can be fetched again. The
 * least recently used files are removed first. An upload counts as a day younger, since a build
 * that is still queued may need it, and the daemon cannot fetch it.
 */
#pragma once

#include "store/store.h"

#define DOWNLOADS_UPLOAD_PREFIX "upload:"

/*
 * Returns the name of `owner`'s file with this key, which is a digest or an upload's name. No owner
 * finds another's files. NULL is the administrator. Free with g_free.
 */
char *downloads_name(const char *key, const char *owner);

/* Moves each file in `dir` into the cache, then trims the cache to its configured size. */
void downloads_keep(struct store *store, int dir);

/* Trims the cache to `most_bytes`. Returns the bytes that are freed, or that would be. */
uint64_t downloads_trim(struct store *store, uint64_t most_bytes, bool dry_run);
