/* Searches a file for the markers of all recognizers in one pass. */
#pragma once

#include "guest/agent/generators/types.h"

enum { MARKER_TABLE_BITS = 14 };

struct marker_entry {
    uint16_t next; /* the next entry with the same hash, or 0 */
    uint8_t recognizer;
    uint8_t marker;
    uint8_t shift; /* where in the marker the word begins */
};

/* A hash table of the 64-bit words that begin at each of a marker's first eight bytes. */
struct markers {
    const struct recognizer *const *recognizers;
    uint16_t table[1 << MARKER_TABLE_BITS]; /* indexes into `entries`, whose entry 0 is unused */
    struct marker_entry entries[1 + sizeof(uint64_t) * RECOGNIZERS_MAX * RECOGNIZER_MARKERS];
};

/* Borrows `recognizers`, which ends with NULL. Aborts on a marker that is too short. */
void markers_init(struct markers *markers, const struct recognizer *const *recognizers);

/* Sets bit N of `found[R]` if the bytes contain marker N of recognizer R. */
void markers_search(const struct markers *markers, const uint8_t *data, size_t size,
                    uint8_t found[RECOGNIZERS_MAX]);

/* Searches a part of a file as markers_search does. Returns false if that part cannot be read. */
bool markers_search_file(const struct markers *markers, int fd, uint64_t offset, uint64_t size,
                         uint8_t found[RECOGNIZERS_MAX]);
