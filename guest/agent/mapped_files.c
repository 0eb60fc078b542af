#include "guest/agent/mapped_files.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/identity.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>

#define NOTES IDENTITY_PRIVATE "/mapped"

static void *known; /* a tree of tsearch */

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool is_known(const char *path)
{
    return tfind(path, &known, compare);
}

void mapped_files_note(const struct writer *paths)
{
    for (size_t at = 0; at < paths->size; at += strlen((const char *)paths->data + at) + 1) {
        const char *path = (const char *)paths->data + at;

        if (is_known(path))
            continue;

        AUTO(closep)
        int fd = open(NOTES, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
        if (fd < 0 || io_write_all(fd, path, strlen(path) + 1) < 0) {
            fprintf(stderr, "ramet: write " NOTES ": %s\n", strerror(errno));
            return;
        }
        tsearch(strdup(path), &known, compare);
    }
}

bool mapped_files_have(const char *path)
{
    static bool is_loaded;
    AUTO(fclosep) FILE *notes = is_loaded ? NULL : fopen(NOTES, "re");
    AUTO(freep) char *line = NULL;
    size_t room = 0;

    is_loaded = true;
    while (notes && getdelim(&line, &room, '\0', notes) > 0)
        tsearch(strdup(line), &known, compare);
    return is_known(path);
}
