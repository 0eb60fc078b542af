/* One output stream of a command: a pipe drained into a bounded log that is read by offset. */
#pragma once

#include "proto/frame.h"
#include "proto/protocol.h"

enum {
    OUTPUT_LOG_BYTES = 1024 * 1024,
    /* The log grows to this for a holder that another reader has left behind. */
    OUTPUT_LOG_MAX_BYTES = 16 * 1024 * 1024,
};

struct output {
    int fd;            /* -1 after the end of the pipe */
    uint8_t *ring;     /* mapped at the first byte */
    size_t capacity;   /* of the ring */
    uint64_t total;    /* bytes so far */
    uint64_t oldest;   /* offset of the first byte kept */
    uint64_t taken;    /* every holder has all bytes before this */
    uint64_t lead;     /* the furthest reader has all bytes before this */
    uint64_t end_mark; /* what had been written when the command exited */
};

/* False while a held command must wait for its furthest reader. */
bool output_has_room(const struct output *output, bool has_readers);
void output_fill(struct output *output, bool has_readers);
void output_mark_end(struct output *output);

/* Appends one stream's part of an OP_READ reply, and returns the offset after it. */
uint64_t output_put(const struct output *output, uint64_t offset, size_t max_bytes,
                    struct writer *reply);

void output_drop_log(struct output *output);

enum { READERS_MAX = 8 };

struct readers {
    struct reader_position {
        uint64_t key;
        uint64_t taken[STREAM_COUNT];
    } all[READERS_MAX];
    size_t count;
};

/* A reader has all before `offsets`. It holds the command unless `key` is 0 or too many do. */
void readers_advance(struct readers *readers, uint64_t key, const uint64_t offsets[STREAM_COUNT],
                     struct output outputs[STREAM_COUNT]);
void readers_release(struct readers *readers, uint64_t key, struct output outputs[STREAM_COUNT]);
