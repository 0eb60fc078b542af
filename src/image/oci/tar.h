/* Reading a blob with libarchive. */
#pragma once

#include "image/oci/checksum.h"
#include "image/unpack.h"

/* As tar archives, or with `raw` as one stream, compressed or not. It borrows `blob`. */
struct archive *tar_open(const struct blob *blob, bool raw, struct error *err);

/* Returns 1 with the next entry, which has a name, or 0 at the end. */
int tar_next(struct archive *archive, struct archive_entry **entry, struct error *err);

/* Without "/" at either end, "." and "..". NULL if it climbs out. Free with g_free. */
char *tar_clean_path(const char *path);
