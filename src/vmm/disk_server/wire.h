/*
 * The protocol between the daemon and a disk server. A newer daemon talks to servers that an older
 * daemon started, so nothing here may change.
 *
 * The server takes one connection at a time, and answers each request on it with a reply.
 */
#pragma once

#include <stdint.h>

enum { DISK_MAX_LAYERS = 48, DISK_MESSAGE_BYTES = 240 };

enum disk_op {
    /* Flushes, and then serves the layers whose descriptors come along, from the bottom up. */
    DISK_OPEN = 1,
    DISK_FLUSH,
    DISK_MERGE, /* One step of qcow2_chain_merge. */
};

struct disk_request {
    uint32_t op;
    uint32_t base;
    uint64_t offset;
};

struct disk_reply {
    uint64_t offset; /* Where a merge goes on. */
    int32_t failed;  /* The server then has the layers that it had. */
    int32_t errnum;
    char message[DISK_MESSAGE_BYTES];
};
