/* Reads a blob with libarchive. */
#pragma once

#include "image/oci/checksum.h"
#include "image/unpack.h"

/*
 * Opens `blob`, which is borrowed and may be compressed, as a tar archive. With `raw`, opens it as
 * a single stream instead.
 */
struct archive *tar_open(const struct blob *blob, bool raw, struct error *err);

/* Returns 1 with the next entry, which has a name, or 0 at the end. */
int tar_next(struct archive *archive, struct archive_entry **entry, struct error *err);

/*
 * Returns `path` without "." and ".." parts and without slashes at either end, or NULL if `path`
 * climbs above its root. Free with g_free.
 */
char *tar_clean_path(const char *path);
