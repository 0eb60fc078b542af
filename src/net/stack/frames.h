/* A guest's Ethernet frames, which are hostile. */
#pragma once

#include "proto/protocol.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    FRAMES_HEADER_BYTES = 14,
    FRAMES_MAX_BYTES = FRAMES_HEADER_BYTES + NET_MTU,
    FRAMES_PREFIX_BYTES = 4
};

/*
 * Only ARP, and TCP and UDP in whole IPv4 packets without options, reach libslirp. Random
 * fragments crash the reassembly of its version 4.7.
 */
bool frames_wanted(const uint8_t *frame, size_t size);

/* On a stream, each frame follows its length. Start it zeroed. */
struct frames_stream {
    uint8_t bytes[16 * FRAMES_MAX_BYTES];
    size_t size;
    size_t skip; /* what is left of a frame that is too long */
};

/* Hands on each whole frame that is wanted, and keeps the rest for later. */
void frames_split(struct frames_stream *stream, void (*deliver)(const uint8_t *frame, size_t size));
