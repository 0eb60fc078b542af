/*
 * Frames between the host and the guest agent, and the fields inside them.
 *
 *   type (1 byte, never 0) | id (4) | size (4) | payload | FRAME_TRAILER (1)
 *
 * Numbers are big-endian. Zero bytes between frames are padding. A new daemon cannot know whether
 * the last daemon died halfway through a frame, so it sends FRAME_MAX_BYTES of padding. The padding
 * completes any such frame, and a trailer of 0 marks the frame as cut.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    FRAME_HEADER_BYTES = 9,
    FRAME_TRAILER = 0xa5,
    FRAME_MAX_PAYLOAD = 256 * 1024,
    FRAME_MAX_BYTES = FRAME_HEADER_BYTES + FRAME_MAX_PAYLOAD + 1,
};

struct frame {
    uint8_t type; /* 0 for padding, and for a frame that was cut */
    uint32_t id;
    const uint8_t *data;
    size_t size;
};

/* Returns the bytes consumed, 0 if more are needed, or -1. `out` borrows from `data`. */
ssize_t frame_parse(const uint8_t *data, size_t size, struct frame *out, struct error *err);

/* A growing buffer. Start it zeroed. Aborts when memory runs out. */
struct writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

void writer_clear(struct writer *writer);

/* Appends `size` bytes, and returns them for the caller to fill. The buffer may move. */
uint8_t *writer_extend(struct writer *writer, size_t size);
void writer_consume(struct writer *writer, size_t size); /* drops bytes from the front */

void put_raw(struct writer *writer, const void *data, size_t size);
void put_u8(struct writer *writer, uint8_t value);
void put_u32(struct writer *writer, uint32_t value);
void put_u64(struct writer *writer, uint64_t value);
void put_bytes(struct writer *writer, const void *data, size_t size);
void put_text(struct writer *writer, const char *text);
void put_texts(struct writer *writer, const char *const *texts); /* NULL-terminated, or NULL */
void put_frame(struct writer *writer, uint8_t type, uint32_t id, const void *data, size_t size);

/*
 * A cursor over borrowed bytes. Reading past the end sets `bad` and yields zeros and empty texts,
 * so one reader_check after the last field is enough.
 */
struct reader {
    const uint8_t *data;
    size_t size;
    bool bad;
};

uint8_t get_u8(struct reader *reader);
uint32_t get_u32(struct reader *reader);
uint64_t get_u64(struct reader *reader);

/* The results borrow from the reader's data. The caller frees only the array from get_texts. */
const uint8_t *get_bytes(struct reader *reader, size_t *size);
const char *get_text(struct reader *reader);
const char **get_texts(struct reader *reader);

/* Fails if any field was missing or malformed. */
int reader_check(const struct reader *reader, struct error *err);
