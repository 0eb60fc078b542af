#include "guest/agent/maps.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

/* Consumes a number and the one character after it. strtoull would be several times as slow. */
static uint64_t take_number(const char **text, unsigned base)
{
    uint64_t value = 0;

    for (char c; (c = **text);) {
        ++*text;
        if (c >= '0' && c <= '9')
            value = value * base + (unsigned)(c - '0');
        else if (c >= 'a' && c <= 'f')
            value = value * base + (unsigned)(c - 'a' + 10);
        else
            break;
    }
    return value;
}

/* Parses "START-END rwxp OFFSET MAJOR:MINOR INODE PATH". */
static bool parse_line(const char *line, struct mapping *out)
{
    enum { MODES_BYTES = 5 };

    out->start = take_number(&line, 16);
    out->end = take_number(&line, 16);
    if (out->end <= out->start || strnlen(line, MODES_BYTES) < MODES_BYTES)
        return false;
    out->is_data = line[1] == 'w' && line[3] == 'p';
    out->writes_file = line[1] == 'w' && line[3] == 's';
    out->executable = line[2] == 'x';
    line += MODES_BYTES;
    out->offset = take_number(&line, 16);

    unsigned major = (unsigned)take_number(&line, 16);
    out->device = makedev(major, (unsigned)take_number(&line, 16));
    out->inode = take_number(&line, 10);
    while (*line == ' ')
        line++;
    out->path = line;
    return true;
}

bool maps_next(char **text, struct mapping *out)
{
    while (**text) {
        const char *line = *text;

        *text = strchrnul(line, '\n');
        if (**text)
            *(*text)++ = '\0';
        if (parse_line(line, out))
            return true;
    }
    return false;
}

bool maps_is_wiped(const char **smaps, uint64_t start)
{
    char head[24];
    size_t size = (size_t)snprintf(head, sizeof(head), "\n%08" PRIx64 "-", start);
    const char *entry = strncmp(*smaps, head + 1, size - 1) == 0 ? *smaps : strstr(*smaps, head);
    const char *flags = entry ? strstr(entry, "\nVmFlags:") : NULL;

    if (!flags)
        return false;
    *smaps = flags;
    size = strcspn(flags + 1, "\n") + 1;
    return memmem(flags, size, " wf", 3) && !memmem(flags, size, " dp", 3);
}
