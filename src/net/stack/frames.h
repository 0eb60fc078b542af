/* Filters and splits a guest's Ethernet frames, which may be hostile. */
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
 * Whether a frame may reach libslirp. Only ARP may, and TCP and UDP in unfragmented IPv4 packets
 * without options. Random fragments crash the reassembly in libslirp 4.7.
 */
bool frames_wanted(const uint8_t *frame, size_t size);

/* A buffer for a stream on which each frame follows its length. Initialize with zeros. */
struct frames_stream {
    uint8_t bytes[16 * FRAMES_MAX_BYTES];
    size_t size;
    size_t skip; /* The bytes still to discard of a frame that is too long. */
};

/* Delivers each complete frame that frames_wanted accepts, and keeps an incomplete frame. */
void frames_split(struct frames_stream *stream, void (*deliver)(const uint8_t *frame, size_t size));
