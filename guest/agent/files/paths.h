/* What the helpers of proto/files.h share: paths, their errors, and their entries. */
#pragma once

#include "proto/files.h"
#include "proto/frame.h"

#include <limits.h>

/* An absolute path without "." and "..", from one that may start in the user's home. */
int path_resolve(const char *given, char path[PATH_MAX], struct error *err);

/* Appends "/NAME". The caller cuts it off again. */
int path_append(char path[PATH_MAX], const char *name, struct error *err);

/* Makes the missing folders above `path`, for the user. */
int path_make_parents(char path[PATH_MAX], struct error *err);
int path_make_folder(const char *path);

/* An error from errno, of the kind that a client expects for it. Returns -1. */
int path_error(const char *verb, const char *path, struct error *err);

/* Appends the fields of a FILES_ENTRY, or sets errno. `mode` may be NULL. */
int path_put_entry(const char *path, struct writer *out, mode_t *mode);

/* Appends a whole FILES_ENTRY. */
int path_frame_entry(const char *path, struct writer *out, mode_t *mode, struct error *err);

/* Writes to standard output, and empties `out`. */
int path_send(struct writer *out, struct error *err);
