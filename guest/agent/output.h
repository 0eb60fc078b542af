/* One output stream of a command: a pipe drained into a bounded log that is read by offset. */
#pragma once

#include "proto/frame.h"

enum { OUTPUT_LOG_BYTES = 1024 * 1024 };

struct output {
    int fd;            /* -1 after the end of the pipe */
    uint8_t *ring;     /* mapped at the first byte */
    uint64_t total;    /* bytes so far; the log keeps the last OUTPUT_LOG_BYTES */
    uint64_t oldest;   /* offset of the first byte kept */
    uint64_t taken;    /* the holder has all bytes before this */
    uint64_t end_mark; /* what had been written when the command exited */
};

/* Whether reading the pipe now would lose nothing that a holder is owed. */
bool output_has_room(const struct output *output, bool held);
void output_fill(struct output *output, bool held);
void output_mark_end(struct output *output);

/* Appends one stream's part of an OP_READ reply, and returns the offset after it. */
uint64_t output_put(const struct output *output, uint64_t offset, struct writer *reply);

void output_drop_log(struct output *output);
