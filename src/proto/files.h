/*
 * The agent's helpers for files, and the frames in which they speak. They work as root for a user,
 * who owns what they create and in whose home a relative path starts.
 *
 *   stat PATH                 -> FILES_ENTRY
 *   list DEPTH PATH...        -> a FILES_ENTRY for each, depth first and in the order of names
 *   mkdir PATH                -> FILES_ENTRY
 *   move SOURCE DESTINATION   -> FILES_ENTRY
 *   remove PATH
 *   read PATH FIRST LAST      -> FILES_EXTENT, then the bytes themselves. The range is as in HTTP,
 *                                with "" for a number that is left out.
 *   write KEY=VALUE...        reads FILES_BEGIN, FILES_DATA... and FILES_END for each file, and
 *                                after the last -> a FILES_ENTRY for each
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
    FILES_EXTENT = 2, /* u8 whether the rest is known, u64 first byte, u64 count, u64 file's size */
    FILES_BEGIN = 3,  /* text path */
    FILES_DATA = 4,
    FILES_END = 5,
    FILES_WATCHING = 6,
    FILES_EVENT = 7, /* u32 CHANGE_*, text name, and perhaps the fields of an entry */
};

enum { WATCH_RECURSIVE = 1, WATCH_ENTRIES = 2, WATCH_NETWORK_MOUNTS = 4 };

enum { CHANGE_CREATE, CHANGE_WRITE, CHANGE_REMOVE, CHANGE_RENAME, CHANGE_CHMOD, CHANGE_COUNT };

#define FILES_METADATA_PREFIX "user.e2b."
