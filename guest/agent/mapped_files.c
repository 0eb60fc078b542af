#include "guest/agent/mapped_files.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <string.h>

#define NOTES "mapped"

enum { KEY_BYTES = 18 };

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

static bool is_known(const char *key)
{
    return tfind(key, &known, compare);
}

/* The slash keeps it apart from any file's name. */
static const char *inode_key(uint64_t inode, char key[KEY_BYTES])
{
    snprintf(key, KEY_BYTES, "/%" PRIx64, inode);
    return key;
}

bool mapped_files_have(const char *path, uint64_t inode)
{
    char key[KEY_BYTES];

    return known && (is_known(basename(path)) || is_known(inode_key(inode, key)));
}

static int note(const char *key)
{
    if (is_known(key))
        return 0;

    AUTO(closep)
    int fd = openat(disk, NOTES, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0 || io_write_all(fd, key, strlen(key) + 1) < 0) {
        fprintf(stderr, "ramet: note a mapped file: %s\n", strerror(errno));
        return -1;
    }
    tsearch(strdup(key), &known, compare);
    return 0;
}

void mapped_files_note(const struct writer *files)
{
    struct reader in = { .data = files->data, .size = files->size };
    char key[KEY_BYTES];

    while (in.size > 0 && !in.bad)
        if (note(inode_key(get_u64(&in), key)) < 0 || note(basename(get_text(&in))) < 0)
            return;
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
        if (!is_known(line))
            tsearch(strdup(line), &known, compare);
    return 0;
}
