/*
 * A marker is at least 15 bytes long, so wherever it lies it covers an aligned 64-bit word. The
 * search therefore looks up one word in eight bytes, in a table of each marker's first eight words.
 */
#include "guest/agent/generators/markers.h"

#include "base/scope.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum {
    WORD = sizeof(uint64_t),
    WINDOW_BYTES = 2 * 1024 * 1024,
    WINDOW_PAGES = WINDOW_BYTES / PAGE_BYTES,
};

static inline size_t hash_word(const void *bytes)
{
    uint64_t word;

    memcpy(&word, bytes, WORD);
    return (word * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - MARKER_TABLE_BITS);
}

void markers_init(struct markers *markers, const struct recognizer *const *recognizers)
{
    uint16_t count = 0;

    markers->recognizers = recognizers;
    memset(markers->table, 0, sizeof(markers->table));
    for (uint8_t r = 0; recognizers[r]; r++) {
        for (uint8_t m = 0; m < RECOGNIZER_MARKERS && recognizers[r]->markers[m]; m++) {
            if (strlen(recognizers[r]->markers[m]) < MARKER_MIN_BYTES)
                abort();
            for (uint8_t shift = 0; shift < (uint8_t)WORD; shift++) {
                uint16_t *head = &markers->table[hash_word(recognizers[r]->markers[m] + shift)];

                markers->entries[++count] = (struct marker_entry){ *head, r, m, shift };
                *head = count;
            }
        }
    }
}

/* Looks up the words from offset `at` up to `stop`. A marker may reach beyond that range. */
static void search(const struct markers *markers, const uint8_t *data, size_t size, size_t at,
                   size_t stop, uint8_t *found)
{
    for (stop = MIN(stop, size / WORD * WORD); at < stop; at += WORD) {
        for (uint16_t i = markers->table[hash_word(data + at)]; i; i = markers->entries[i].next) {
            const struct marker_entry *entry = &markers->entries[i];
            const char *marker = markers->recognizers[entry->recognizer]->markers[entry->marker];

            if (memcmp(data + at, marker + entry->shift, WORD) == 0 && at >= entry->shift &&
                strlen(marker) <= size - (at - entry->shift) &&
                memcmp(data + at - entry->shift, marker, strlen(marker)) == 0)
                found[entry->recognizer] |= 1 << entry->marker;
        }
    }
}

void markers_search(const struct markers *markers, const uint8_t *data, size_t size,
                    uint8_t found[RECOGNIZERS_MAX])
{
    search(markers, data, size, 0, size, found);
}

/* Drops the pages that only this search has cached, or every capture would carry them. */
static void search_window(const struct markers *markers, int fd, uint64_t offset, uint8_t *data,
                          size_t size, size_t at, uint8_t *found)
{
    size_t length = MIN(WINDOW_BYTES, size - at);
    size_t pages = howmany(length, PAGE_BYTES);
    unsigned char cached[WINDOW_PAGES];
    bool known = mincore(data + at, length, cached) == 0;

    search(markers, data, size, at, at + length, found);
    madvise(data + at, length, MADV_DONTNEED);
    for (size_t first = 0, end; known && first < pages; first = end + 1) {
        for (end = first; end < pages && !(cached[end] & 1);)
            end++;
        if (end > first)
            posix_fadvise(fd, (off_t)(offset + at + first * PAGE_BYTES),
                          (off_t)((end - first) * PAGE_BYTES), POSIX_FADV_DONTNEED);
    }
}

/* A mapped file that is cut short, or whose disk fails, raises SIGBUS. */
static sigjmp_buf unreadable;

static void on_bus_error(int signal)
{
    (void)signal;
    siglongjmp(unreadable, 1);
}

static bool search_mapped(const struct markers *markers, int fd, uint64_t offset, uint8_t *data,
                          size_t size, uint8_t *found)
{
    if (sigsetjmp(unreadable, 1))
        return false;
    for (size_t at = 0; at < size; at += WINDOW_BYTES)
        search_window(markers, fd, offset, data, size, at, found);
    return true;
}

bool markers_search_file(const struct markers *markers, int fd, uint64_t offset, uint64_t size,
                         uint8_t found[RECOGNIZERS_MAX])
{
    const struct sigaction ours = { .sa_handler = on_bus_error };
    struct sigaction before;
    uint64_t slack = offset % PAGE_BYTES;
    /* The file is mapped, because copying it would cost more than the search. */
    uint8_t *data = mmap(NULL, size + slack, PROT_READ, MAP_PRIVATE, fd, (off_t)(offset - slack));

    if (data == MAP_FAILED)
        return size == 0;
    sigaction(SIGBUS, &ours, &before);
    bool read = search_mapped(markers, fd, offset - slack, data, size + slack, found);
    sigaction(SIGBUS, &before, NULL);
    munmap(data, size + slack);
    return read;
}
