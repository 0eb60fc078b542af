/*
 * Reads and changes a volume's files on the host. Paths are as a guest would resolve them with the
 * volume as its root. Entries are described as E2B's API has them. Every call blocks.
 */
#pragma once

#include "volume/volumes.h"

/* A member that is -1 is left as it is, or gets its default. */
struct file_metadata {
    int64_t uid;
    int64_t gid;
    int64_t mode;
};

enum file_action { FILE_WRITE, FILE_MAKE_FOLDER, FILE_SET_METADATA, FILE_REMOVE };

struct file_change {
    enum file_action action;
    const char *path;
    struct file_metadata metadata;
    bool force;           /* Replaces a file, and creates missing folders. */
    struct blob contents; /* Borrowed, for FILE_WRITE. */
};

/* `row` is from volumes_find, in the caller's store scope. */
json_t *volume_files_describe(struct store *store, const json_t *row, const char *path,
                              struct error *err);
json_t *volume_files_list(struct store *store, const json_t *row, const char *path, int64_t depth,
                          struct error *err);
int volume_files_open(struct store *store, const json_t *row, const char *path, struct blob *out,
                      struct error *err);

/* For a volume_edit: puts the changed version in `row`. */
int volume_files_change(struct store *store, json_t *row, const struct file_change *change,
                        struct error *err);

/* As volumes_find. First completes the volume's version if changes here have left it incomplete. */
json_t *volume_files_find_mountable(struct artifacts *artifacts, const char *name,
                                    struct error *err);
