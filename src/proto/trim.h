/*
 * Firecracker's disks have no discard request. So a disk server presents one block more than the
 * disk has, and takes a write to that block as a request. Disks have whole mebibytes, which is how
 * the agent knows that the block is there. Running guests and servers rely on this layout.
 *
 * The agent sends TRIM_BEGIN, then asks its filesystem for the free ranges, and sends those. A
 * range may have been given to a file meanwhile, so the server spares all that was written since
 * TRIM_BEGIN. A server that has not seen TRIM_BEGIN discards nothing.
 */
#pragma once

#include <assert.h>
#include <stdint.h>

enum { TRIM_BLOCK_BYTES = 4096, TRIM_MAX_RANGES = 255, TRIM_UNIT_BYTES = 64 * 1024 };

#define TRIM_BEGIN UINT64_C(0x6e69676562726d74)
#define TRIM_RANGES UINT64_C(0x65676e6172726d74)

struct trim_request {
    uint64_t op;
    uint64_t count;
    struct trim_range {
        uint64_t offset;
        uint64_t size;
    } ranges[TRIM_MAX_RANGES];
};

static_assert(sizeof(struct trim_request) == TRIM_BLOCK_BYTES, "one write is one request");
