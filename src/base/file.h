/* Files and folders on the host, always relative to a directory descriptor. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Return a descriptor. `path` may be longer than PATH_MAX. Missing folders are made 0700. */
int dir_open(int dir, const char *path, struct error *err);
int dir_ensure(int dir, const char *path, struct error *err);

/* The sorted names in a folder. */
GPtrArray *dir_list(int dir, struct error *err);

/* Removes a file or a whole tree without following links. A missing one is no error. */
int dir_remove(int dir, const char *name, struct error *err);

/* A folder that is removed, with its contents, unless it is given a lasting name. */
struct scratch {
    int parent; /* borrowed */
    int fd;
    char name[24];
};
#define SCRATCH_NONE ((struct scratch){ .parent = -1, .fd = -1 })

int scratch_create(struct scratch *scratch, int parent, struct error *err);
/* Syncs the folder and renames it over whatever `name` in `dir` held. The descriptor stays open. */
int scratch_commit(struct scratch *scratch, int dir, const char *name, struct error *err);
void scratch_discard(struct scratch *scratch);

/* Return a descriptor. file_open takes regular files only; file_create makes a new one, 0600. */
int file_open(int dir, const char *name, struct error *err);
int file_create(int dir, const char *name, struct error *err);

/* Takes the write permission from a regular file, whose ctime changes only if it had any. */
int file_protect(int fd, struct error *err);

/* The bytes are followed by a NUL that their size does not count. */
GBytes *file_read(int dir, const char *name, size_t max_bytes, struct error *err);
GBytes *file_read_fd(int fd, const char *name, size_t max_bytes, struct error *err);

/* Creates a file. With `sync`, it is on disk on return. */
int file_write(int dir, const char *name, const void *data, size_t size, bool sync,
               struct error *err);

/* Creates `name` as a synced copy of `source`. */
int file_copy(int source, int dir, const char *name, struct error *err);

/* An anonymous file that holds `data`. Returns a descriptor. */
int file_anonymous(const char *label, const void *data, size_t size, struct error *err);

/* Finds the first run of data at or after `*start`. Returns 0 when only a hole is left. */
int file_next_extent(int fd, off_t *start, off_t *end, struct error *err);
