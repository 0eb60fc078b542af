#include "guest/agent/generators/heap_reader.h"

#include <string.h>
#include <sys/param.h>

void heap_reader_init(struct heap_reader *reader, struct scan *scan, size_t max_reads)
{
    reader->scan = scan;
    reader->reads_left = max_reads;
    memset(reader->addresses, 0, sizeof(reader->addresses));
}

static const uint8_t *get_line(struct heap_reader *reader, uint64_t start)
{
    size_t index = start / HEAP_LINE_BYTES % HEAP_LINES;

    if (start == 0 || reader->reads_left == 0)
        return NULL;
    reader->reads_left--;
    if (reader->addresses[index] != start) {
        if (!scan_mapping(reader->scan, start).end)
            return NULL;
        reader->addresses[index] = 0;
        if (!scan_read(reader->scan, start, reader->lines[index], HEAP_LINE_BYTES))
            return NULL;
        reader->addresses[index] = start;
    }
    return reader->lines[index];
}

bool heap_read(struct heap_reader *reader, uint64_t address, void *data, size_t size)
{
    for (size_t done = 0, count; done < size; done += count) {
        size_t offset = (address + done) % HEAP_LINE_BYTES;
        const uint8_t *line = get_line(reader, address + done - offset);

        if (!line)
            return false;
        count = MIN(size - done, HEAP_LINE_BYTES - offset);
        memcpy((uint8_t *)data + done, line + offset, count);
    }
    return true;
}

uint64_t heap_number(struct heap_reader *reader, uint64_t address, size_t size)
{
    uint64_t number = 0;

    return size <= sizeof(number) && heap_read(reader, address, &number, size) ? number : 0;
}

bool heap_equals(struct heap_reader *reader, uint64_t address, const char *text, size_t size)
{
    char theirs[128];

    return size <= sizeof(theirs) && heap_read(reader, address, theirs, size) &&
           memcmp(theirs, text, size) == 0;
}
