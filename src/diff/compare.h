/*
 * Finds what differs between two sides. Each lists the paths that it has changed since its image,
 * with their stamps. Only paths whose stamps differ are looked at, and only files of equal size are
 * hashed.
 */
#pragma once

#include "diff/area.h"

#define DIFF_FILE_MAX_BYTES (32 * MIB)

struct diff_request {
    struct diff_side *before; /* NULL for the image of `after` */
    struct diff_side *after;
    bool before_is_origin;    /* then each mount is compared with the version that it began with */
    const char *const *paths; /* absolute; NULL for all */
    const char *start_after;  /* a path, or "" */
    guint limit;
    bool with_patches;
    uint64_t max_file_bytes; /* up to DIFF_FILE_MAX_BYTES */
    int scratch;
    int hangup_fd;
};

struct diff_change {
    char *path;
    struct diff_file before;
    struct diff_file after;
    bool same_contents;
    GString *patch;      /* NULL or empty if there is none */
    bool is_binary;      /* it has a patch, and a version with NULs */
    const char *omitted; /* why it lacks a patch that it would otherwise have, or NULL */
};

/*
 * Returns a page of struct diff_change, sorted by path, and sets whether more follow. A page with
 * many bytes ends before its limit. Blocks.
 */
GPtrArray *diff_compare(const struct diff_request *request, bool *truncated, struct error *err);
