/*
 * The host's end of proto/diff.h: asks a side about one area, and checks the answers. Every call
 * blocks.
 */
#pragma once

#include "diff/side.h"
#include "proto/diff.h"

#define DIFF_PATHS_MAX_BYTES (128 * MIB)

enum { DIFF_MAX_PATHS = 1000 * 1000, DIFF_LOOK_MAX_PATHS = 4096 };

/* One side's version of the root or of a mount. All members are borrowed. */
struct diff_area {
    struct diff_side *side;
    const char *path;
    const char *key;           /* of a writable mount, or "" */
    bool is_lower;             /* what the area began with, and not what it has now */
    const char *const *mounts; /* the paths of all mounts */
    int hangup_fd;
};

/* What a side has at a path. Zeros mean nothing. */
struct diff_file {
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    uint64_t attributes;
    bool made_by_ramet;
    GBytes *bytes; /* as in enum diff_look; never NULL after diff_area_look */
};

void diff_file_clear(struct diff_file *file);

/* Appends to `paths` what they come to once the side's links are followed. Frees with g_free. */
int diff_area_resolve(struct diff_side *side, GPtrArray *paths, int hangup_fd, struct error *err);

/*
 * Returns a map from paths to pointers to their stamps. With `all`, it has unchanged paths too. It
 * is a tree, since a guest could choose names that all have one hash.
 */
GTree *diff_area_list(const struct diff_area *area, const char *const *filters, bool all,
                      struct error *err);

struct diff_question {
    const char *path;
    uint64_t size;
    struct diff_file *answer; /* is replaced */
};

/* `questions` has up to DIFF_LOOK_MAX_PATHS items of struct diff_question, and may be empty. */
int diff_area_look(const struct diff_area *area, enum diff_look wanted, const GArray *questions,
                   struct error *err);

/* Whether `path` is `folder` or lies below it. */
bool diff_path_is_within(const char *path, const char *folder);
