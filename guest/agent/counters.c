#include "guest/agent/counters.h"

#include "base/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* See Linux's Documentation/block/stat.rst. */
enum { STAT_WRITTEN_SECTORS = 6, STAT_IN_FLIGHT = 8, STAT_DISCARDS = 11, SECTOR_BYTES = 512 };

int64_t counters_number(int dir, const char *path)
{
    char text[32];

    io_read_text(dir, path, text, sizeof(text));
    return strtoll(text, NULL, 10);
}

int64_t counters_meminfo(const char *meminfo, const char *label)
{
    const char *line = strstr(meminfo, label);

    return line ? strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
}

struct disk_counters counters_disk(const char *name)
{
    int64_t columns[STAT_DISCARDS + 1];
    char path[64];
    char text[512];
    char *at = text;

    snprintf(path, sizeof(path), "/sys/block/%s/stat", name);
    io_read_text(AT_FDCWD, path, text, sizeof(text));
    for (int i = 0; i <= STAT_DISCARDS; i++)
        columns[i] = strtoll(at, &at, 10);
    return (struct disk_counters){ columns[STAT_WRITTEN_SECTORS] * SECTOR_BYTES,
                                   columns[STAT_IN_FLIGHT], columns[STAT_DISCARDS] };
}
