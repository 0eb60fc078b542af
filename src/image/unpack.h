/* Bounded reading through libarchive. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <archive.h>
#include <archive_entry.h>
#include <glib.h>

DEFINE_CLEANUP(struct archive *, archive_read_free)
DEFINE_CLEANUP(struct archive *, archive_write_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

/* Returns a reader for the compressions that kernels and packages use. It starts no program. */
struct archive *unpack_reader_new(void);

/* Sets `err` from the archive's own message. Returns -1. */
int unpack_failed(struct archive *archive, struct error *err);

/* Returns the data of the current entry, or fails if there is more than `max_bytes`. */
GBytes *unpack_entry(struct archive *archive, size_t max_bytes, struct error *err);

/* Decompresses a buffer. Data that is not compressed is returned unchanged. */
GBytes *unpack_stream(const void *data, size_t size, size_t max_bytes, struct error *err);
