/*
 * A command's output. Each stream is a pipe that is drained into a bounded log, which is read by
 * offset. A reader may register with a key. While a command has registered readers, it waits for
 * the furthest reader of any kind. Without them it never waits, and its oldest output is dropped.
 */
#pragma once

#include "proto/frame.h"
#include "proto/protocol.h"

enum {
    OUTPUT_LOG_BYTES = 1024 * 1024,
    /* The log grows up to this size for a registered reader that another reader has left behind. */
    OUTPUT_LOG_MAX_BYTES = 16 * 1024 * 1024,
};

struct output {
    int fd;            /* -1 after the end of the pipe */
    uint8_t *ring;     /* mapped at the first byte */
    size_t capacity;   /* the size of the ring */
    uint64_t total;    /* bytes so far */
    uint64_t oldest;   /* offset of the first byte kept */
    uint64_t taken;    /* every registered reader has all bytes before this */
    uint64_t lead;     /* the furthest reader has all bytes before this */
    uint64_t end_mark; /* what had been written when the command exited */
};

/* Returns false while the command must wait for its furthest reader. */
bool output_has_room(const struct output *output, bool has_readers);

/* Reads from the pipe into the log once, without blocking. Closes the pipe at its end. */
void output_fill(struct output *output, bool has_readers);

/* Call when the command exits. Sets `end_mark`, counting the bytes that are still in the pipe. */
void output_mark_end(struct output *output);

/* Appends one stream's part of an OP_READ reply, and returns the offset after it. */
uint64_t output_put(const struct output *output, uint64_t offset, size_t max_bytes,
                    struct writer *reply);

void output_drop_log(struct output *output);

enum { READERS_MAX = 8 };

/* The registered readers of a command, and how far each has read. */
struct readers {
    struct reader_position {
        uint64_t key;
        uint64_t taken[STREAM_COUNT];
    } all[READERS_MAX];
    size_t count;
};

/*
 * Records that a reader has all bytes before `offsets`. That also registers the reader, unless
 * `key` is 0 or READERS_MAX are registered.
 */
void readers_advance(struct readers *readers, uint64_t key, const uint64_t offsets[STREAM_COUNT],
                     struct output outputs[STREAM_COUNT]);

/* Unregisters a reader. An unknown `key` is no error. */
void readers_release(struct readers *readers, uint64_t key, struct output outputs[STREAM_COUNT]);
