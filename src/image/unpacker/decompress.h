/* The compressions that images, kernels and packages use. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <archive.h>
#include <glib.h>

DEFINE_CLEANUP(struct archive *, archive_read_free)

/* Returns a reader that knows all of them, and no format yet. */
struct archive *decompress_reader_new(void);

/* Sets `err` from the archive's own message. Returns -1. */
int decompress_failed(struct archive *archive, struct error *err);

/* Decompresses a buffer. Data that is not compressed is returned unchanged. */
GBytes *decompress_bytes(const void *data, size_t size, size_t max_bytes, struct error *err);
