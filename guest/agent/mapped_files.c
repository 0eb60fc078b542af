#include "guest/agent/mapped_files.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>

#define NOTES "mapped"

static int disk = -1;
static void *known; /* a tree of tsearch */

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

void mapped_files_prepare(int fd)
{
    disk = fd;
}

bool mapped_files_have(const char *path)
{
    return tfind(path, &known, compare);
}

void mapped_files_note(const struct writer *paths)
{
    for (size_t at = 0; at < paths->size; at += strlen((const char *)paths->data + at) + 1) {
        const char *path = (const char *)paths->data + at;

        if (mapped_files_have(path))
            continue;

        AUTO(closep)
        int fd = openat(disk, NOTES, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
        if (fd < 0 || io_write_all(fd, path, strlen(path) + 1) < 0) {
            fprintf(stderr, "ramet: note a mapped file: %s\n", strerror(errno));
            return;
        }
        tsearch(strdup(path), &known, compare);
    }
}

int mapped_files_load(int disk_mount, struct error *err)
{
    int fd = openat(disk_mount, NOTES, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO(fclosep) FILE *notes = fd < 0 ? NULL : fdopen(fd, "r");
    AUTO(freep) char *line = NULL;
    size_t room = 0;

    if (!notes)
        return errno == ENOENT ? 0 : error_sys(err, errno, "read the notes of mapped files");
    while (getdelim(&line, &room, '\0', notes) > 0)
        if (!mapped_files_have(line))
            tsearch(strdup(line), &known, compare);
    return 0;
}
