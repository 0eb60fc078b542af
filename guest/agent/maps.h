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
    bool is_data; /* private and writable */
};

/* Takes the next line off `*text`, which it changes and borrows from. False at the end. */
bool maps_next(char **text, struct mapping *out);

/*
 * Whether fork(2) would wipe the mapping at `start`. The kernel's droppable ones do not count.
 * It moves `*smaps` on to that mapping, so ask in rising order.
 */
bool maps_is_wiped(const char **smaps, uint64_t start);
