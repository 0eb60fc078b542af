/*
 * The agent's helpers for files: their arguments and, after each arrow, the frames that they write.
 * A helper runs as root on behalf of a user. That user owns what the helper creates, and a relative
 * path starts in that user's home.
 *
 *   stat PATH                 -> FILES_ENTRY
 *   list DEPTH PATH...        -> a FILES_ENTRY for each, depth first and in the order of names
 *   mkdir PATH                -> FILES_ENTRY
 *   move SOURCE DESTINATION   -> FILES_ENTRY
 *   remove PATH
 *   read PATH FIRST LAST      -> FILES_EXTENT, then the bytes themselves. The range is as in HTTP,
 *                                with "" for a number that is left out.
 *   write KEY=VALUE...        reads FILES_BEGIN, FILES_DATA... and FILES_END for each file, and
 *                                after the last -> a FILES_ENTRY for each. If the input ends
 *                                before that, or a file fails, all is undone.
 *   watch PATH WATCH_*        -> FILES_WATCHING, then a FILES_EVENT for each change
 */
#pragma once

enum {
    /*
     * text path, u32 mode, u32 mode of a link's target (0 if it has none), u64 size, text owner,
     * text group, u64 seconds and u32 nanoseconds of mtime, u64 inode, u64 nanoseconds of ctime,
     * text link, text resolved link, and until the end: text key, text value
     */
    FILES_ENTRY = 1,
    FILES_EXTENT = 2, /* u8 whether the size is known, u64 first byte, u64 count, u64 file's size */
    FILES_BEGIN = 3,  /* text path */
    FILES_DATA = 4,
    FILES_END = 5, /* u8 whether another file follows; if it is left out, none does */
    FILES_WATCHING = 6,
    FILES_EVENT = 7, /* u32 CHANGE_*, text name, and with WATCH_ENTRIES an entry's fields */
};

enum { WATCH_RECURSIVE = 1, WATCH_ENTRIES = 2, WATCH_NETWORK_MOUNTS = 4 };

enum { CHANGE_CREATE, CHANGE_WRITE, CHANGE_REMOVE, CHANGE_RENAME, CHANGE_CHMOD, CHANGE_COUNT };

#define FILES_METADATA_PREFIX "user.e2b."
