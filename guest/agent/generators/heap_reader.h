/*
 * Reads the objects of a managed heap. Related objects lie close together, and a system call costs
 * more than a copy, so whole lines are read and kept. A reader serves for one scan of one process.
 */
#pragma once

#include "guest/agent/generators/scan.h"

enum { HEAP_LINE_BYTES = 1024, HEAP_LINES = 128 };

struct heap_reader {
    struct scan *scan;
    size_t reads_left; /* bounds the work that hostile memory can cause; at 0 every read fails */
    uint64_t addresses[HEAP_LINES];
    uint8_t lines[HEAP_LINES][HEAP_LINE_BYTES];
};

void heap_reader_init(struct heap_reader *reader, struct scan *scan, size_t max_reads);

bool heap_read(struct heap_reader *reader, uint64_t address, void *data, size_t size);

/* Reads an unsigned number of 1 to 8 bytes. Returns 0 if it cannot be read. */
uint64_t heap_number(struct heap_reader *reader, uint64_t address, size_t size);

static inline uint64_t heap_word(struct heap_reader *reader, uint64_t address)
{
    return heap_number(reader, address, sizeof(uint64_t));
}

/* Whether the `size` bytes at the address are those of `text`. `size` may be at most 128. */
bool heap_equals(struct heap_reader *reader, uint64_t address, const char *text, size_t size);
