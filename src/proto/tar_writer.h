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

/* As archive_write_open and archive_write_open_fd, for an archive that may be abandoned. */
int tar_writer_open(struct archive *archive, archive_write_callback *write, void *data);
int tar_writer_open_fd(struct archive *archive, int fd);

/*
 * Writes nothing more, since only a whole archive may get the end mark that freeing it would write.
 * The archive must still be freed. It may be closed already, or never have been opened.
 */
void tar_writer_abandon(struct archive *archive);
