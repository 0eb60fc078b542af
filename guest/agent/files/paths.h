/* What the helpers of proto/files.h share: paths, their errors, and their entries. */
#pragma once

#include "proto/files.h"
#include "proto/frame.h"

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

/* Makes a path absolute, without "." and "..". Relative paths and "~" start in the user's home. */
int path_resolve(const char *given, char path[PATH_MAX], struct error *err);

/* Appends "/NAME" to `path`. Fails if the result would be too long. */
int path_append(char path[PATH_MAX], const char *name, struct error *err);

/* A filter for scandir that leaves out "." and "..". */
int path_is_child(const struct dirent *entry);

/* Creates the missing folders above `path`, owned by the user. */
int path_make_parents(char path[PATH_MAX], struct error *err);

/* Creates one folder, owned by the user. A failure sets errno. */
int path_make_folder(const char *path);

/* Fills `err` from errno, with the kind that a client expects for that errno. Returns -1. */
int path_error(const char *verb, const char *path, struct error *err);

/* Appends the fields of a FILES_ENTRY, and sets `*mode` unless it is NULL. A failure sets errno. */
int path_put_entry(const char *path, struct writer *out, mode_t *mode);

/* Works as path_put_entry does, but appends a whole frame. */
int path_frame_entry(const char *path, struct writer *out, mode_t *mode, struct error *err);

/* Writes `out` to standard output, and empties it. Blocks. */
int path_send(struct writer *out, struct error *err);

/* Copies `count` bytes, or fewer at the end of the file. A failure sets errno. */
int path_copy_bytes(int from, int to, uint64_t count);

/* Returns false for files such as those of /proc and /sys, whose st_size is not their length. */
bool path_size_is_true(int fd, const struct stat *status);
