/* The mappings of a process, from /proc/PID/maps and smaps. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    uint64_t device; /* as makedev() gives it */
    uint64_t inode;  /* 0 for anonymous memory */
    const char *path;
    bool executable;
    bool is_data;     /* private and writable */
    bool writes_file; /* shared and writable */
};

/* Parses the next line of `*text` in place, and `out` borrows from it. Returns false at the end. */
bool maps_next(char **text, struct mapping *out);

/*
 * Whether fork(2) would wipe the mapping at `start`. Droppable mappings (MAP_DROPPABLE) do not
 * count. The call advances `*smaps` to that mapping, so ask about addresses in rising order.
 */
bool maps_is_wiped(const char **smaps, uint64_t start);
