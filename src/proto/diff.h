/*
 * The agent's helpers for a diff: their arguments, their standard input and, after the arrow, their
 * standard output. Each reads all of its input before it writes, and changes nothing.
 *
 * All but the first work on one *area*, which is the root or one mount. AREA is two arguments: the
 * area's path, and the key of a writable mount or else "". Their input starts with the paths of all
 * mounts, as texts. Every path is absolute, and is looked up without following a link.
 *
 *   diff-resolve           texts paths
 *                          -> texts: the same paths, with the links among their folders resolved
 *   diff-list AREA HOW     texts filters
 *                          -> until the end: u32 bytes in common with the path before, text rest of
 *                             the path, u64 stamp
 *                          Lists, at or below the filters, each path that may differ from what the
 *                          area began with, or if HOW is "all" every path. The last stamp of a path
 *                          counts. On copies of one disk, equal stamps mean equal files.
 *   diff-look AREA LAYER   u8 LOOK_*, and until the end: text path, u64 size
 *                          -> for each: u32 mode (0 if it is absent), u32 uid, u32 gid, u64 size,
 *                             u64 hash of its attributes, u8 it is a folder that ramet made, bytes
 *                          LAYER is "now", or "lower" for what the area began with. A link's
 *                          contents are its target.
 */
#pragma once

enum diff_look {
    LOOK_STATUS,   /* the bytes are empty */
    LOOK_DIGEST,   /* they are a hash of the contents, if those have the given size */
    LOOK_CONTENTS, /* they are the contents, up to the given size */
};

enum {
    STAMP_ABSENT = 0,
    STAMP_UNKNOWN = 1, /* equal to no stamp */
    DIFF_DIGEST_BYTES = 16,
};
