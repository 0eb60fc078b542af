/*
 * The protocol between the daemon and a disk server. A newer daemon talks to servers that an older
 * daemon started, so nothing here may change.
 *
 * The server takes one connection at a time, and answers each request on it with a reply.
 */
#pragma once

#include <stdint.h>

enum { DISK_MAX_FILES = 48, DISK_MESSAGE_BYTES = 240 };

enum disk_op {
    /* Flushes, and then serves the layers whose descriptors come along, from the bottom up. */
    DISK_OPEN = 1,
    DISK_FLUSH,
    DISK_MERGE,  /* One step of qcow2_chain_merge, above the layer at `index`. */
    DISK_GREET,  /* Tells the NBD client that the disk has `offset` bytes. */
    DISK_KEEP,   /* Keeps the descriptors that come along, in place of those that were kept. */
    DISK_RECALL, /* The reply comes with the kept descriptor at `index`, or fails with ENOENT. */
};

struct disk_request {
    uint32_t op;
    uint32_t index;
    uint64_t offset;
};

struct disk_reply {
    uint64_t offset; /* Where a merge goes on. */
    int32_t failed;  /* The server then has the layers that it had. */
    int32_t errnum;
    char message[DISK_MESSAGE_BYTES];
};
