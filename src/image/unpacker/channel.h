/* The unpacker's end of its socket: a job's input, and the records that answer it. Calls block. */
#pragma once

#include "image/unpacker/wire.h"
#include "proto/frame.h"

struct channel {
    int socket;
    bool closed; /* The daemon has gone. Records are then dropped, and there is no more input. */
    struct writer records;

    struct unpack_job job; /* Its range is what is left of the input. */
    int file;              /* -1 if the daemon sends the input. */
    uint8_t block[UNPACK_BLOCK_BYTES];
};

/* Sends the last job's records, and waits for another job. Returns false if none will come. */
bool channel_await_job(struct channel *channel);

/* Reads the next input into `block`. Returns its size, 0 at the end, or -1 with errno set. */
ssize_t channel_read(struct channel *channel);

/* Passes over up to `size` bytes of a file, and returns how many. */
uint64_t channel_skip(struct channel *channel, uint64_t size);

void channel_put(struct channel *channel, enum unpack_record type, const void *fields, size_t size);

/* Puts as many DATA records as the bytes need. */
void channel_put_data(struct channel *channel, const void *data, size_t size);

void channel_flush(struct channel *channel);
