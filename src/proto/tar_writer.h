/* How the host and the agent write tar archives with libarchive. */
#pragma once

#include "base/scope.h"

#include <archive.h>
#include <archive_entry.h>

DEFINE_CLEANUP(struct archive *, archive_write_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

/* Both store names as bytes, whatever their encoding and the locale. */
enum tar_dialect {
    TAR_GNU,
    TAR_PAX, /* also has extended attributes and holes */
};

/* Returns an archive for the caller to open. It is written in blocks, and the last is not padded.
 */
struct archive *tar_writer_new(enum tar_dialect dialect, int block_bytes);
