/* Files and folders on the host, always relative to a directory descriptor. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Both return a descriptor that the caller closes. `path` may be longer than PATH_MAX. dir_ensure
 * creates missing folders, with mode 0700.
 */
int dir_open(int dir, const char *path, struct error *err);
int dir_ensure(int dir, const char *path, struct error *err);

/* Returns a new array of the sorted names in a folder, without "." and "..", or NULL. */
GPtrArray *dir_list(int dir, struct error *err);

/* Removes a file or a whole tree without following links. A missing `name` is no error. */
int dir_remove(int dir, const char *name, struct error *err);

/* A temporary folder. scratch_discard removes it with its contents, unless it was committed. */
struct scratch {
    int parent; /* borrowed */
    int fd;
    char name[24];
};
#define SCRATCH_NONE ((struct scratch){ .parent = -1, .fd = -1 })

/* Creates a folder with a random name in `parent`. */
int scratch_create(struct scratch *scratch, int parent, struct error *err);
/* Replaces `name` in `dir` with the folder, and syncs both. The descriptor stays open. */
int scratch_commit(struct scratch *scratch, int dir, const char *name, struct error *err);
void scratch_discard(struct scratch *scratch);

/*
 * Both return a descriptor that the caller closes. file_open opens only a regular file, for
 * reading. file_create makes a new file with mode 0600, and fails if the name exists.
 */
int file_open(int dir, const char *name, struct error *err);
int file_create(int dir, const char *name, struct error *err);

/* Makes a regular file read-only. A file that is read-only already keeps its ctime. */
int file_protect(int fd, struct error *err);

/* Both read to the end, and return NULL on failure. A NUL follows the bytes, outside their size. */
GBytes *file_read(int dir, const char *name, size_t max_bytes, struct error *err);
GBytes *file_read_fd(int fd, const char *name, size_t max_bytes, struct error *err);

/* Creates a file that contains `data`. With `sync`, the data is on disk when this returns. */
int file_write(int dir, const char *name, const void *data, size_t size, bool sync,
               struct error *err);

/* Creates `name` as a synced copy of `source`. */
int file_copy(int source, int dir, const char *name, struct error *err);

/* Creates a memfd that contains `data` and may be sealed. The caller closes the descriptor. */
int file_anonymous(const char *label, const void *data, size_t size, struct error *err);

/* Copies the data of a range to `position`, and leaves its holes out. So `to` may end up too short.
 */
int file_copy_range(int from, uint64_t offset, uint64_t size, int to, uint64_t position,
                    struct error *err);

/* Finds the first run of data at or after `*start`. Returns 1, or 0 if only a hole is left. */
int file_next_extent(int fd, off_t *start, off_t *end, struct error *err);
