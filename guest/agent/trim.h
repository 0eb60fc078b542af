/*
 * Gives the blocks of deleted files back to the host. On a disk that has a discard request, ext4
 * does so by itself. Otherwise the agent does, as proto/trim.h describes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct trim {
    int64_t
        given_back; /* the bytes written less the bytes in use, when they were last given back */
    int64_t due_ms; /* 0 if nothing is to be given back */
};

/* Call every few seconds. Returns true if a later call has work to do. */
bool trim_tick(struct trim *trim);

/* Call when the disk has just been synced. Returns once the host has the blocks back. */
void trim_finish(struct trim *trim);
