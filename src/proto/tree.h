/*
 * Copies of files and folders, as tar streams. The CLI and the agent run the same code.
 * A stream has one root, which comes first. Modes, times and links are kept; owners are not.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/*
 * Writes a file or a folder to `out`, and blocks until it is done. Devices and sockets are left
 * out. With `follow`, `path` itself is followed if it is a link.
 */
int tree_pack(const char *path, bool follow, int out, struct error *err);

enum tree_choice {
    TREE_KEEP,
    TREE_SKIP,
    TREE_SEARCH, /* a folder that is kept only if something in it is */
};

struct tree_filter {
    enum tree_choice (*choose)(void *data, const char *path); /* `path` is relative to the root */
    void *data;
};

/* As tree_pack, for the entries that `filter` keeps. The filter may be NULL. */
int tree_pack_some(const char *path, bool follow, const struct tree_filter *filter, int out,
                   struct error *err);

/* Writes the last part of `path` to `name`, or "" for "DIR/.", which means DIR's contents. */
void tree_base_name(const char *path, char *name, size_t size);

struct tree_target {
    /* These decide where the root goes, as in `docker cp`. The stream's name for it is ignored. */
    const char *source;
    const char *destination;
    bool make_parents;
    /* If set, set-id bits are dropped, and no link at or below the destination is followed. */
    bool hostile;
    uid_t uid; /* the owner of what is created, or -1 to leave it */
    gid_t gid;
};

/* Unpacks the stream from `in`, and blocks until it ends. Each file appears whole or not at all. */
int tree_unpack(int in, const struct tree_target *target, struct error *err);
