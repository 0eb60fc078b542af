#include "mcp/workspace/version.h"

#include "base/file.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { FILE_MAX_BYTES = 512 * 1024 * 1024 };

struct version *version_new(mode_t mode, GBytes *content, const char *stamp)
{
    struct version *version = g_atomic_rc_box_new(struct version);

    *version = (struct version){ .mode = project_plain_mode(mode),
                                 .content = content,
                                 .stamp = g_strdup(stamp) };
    return version;
}

struct version *version_ref(struct version *version)
{
    return version ? g_atomic_rc_box_acquire(version) : NULL;
}

static void clear(void *data)
{
    struct version *version = data;

    g_bytes_unref(version->content);
    g_free(version->stamp);
}

void version_unref(void *version)
{
    g_atomic_rc_box_release_full(version, clear);
}

bool version_equal(const struct version *a, const struct version *b)
{
    return a && b ? a->mode == b->mode && g_bytes_equal(a->content, b->content) : a == b;
}

static GBytes *read_link(int place, const char *path, struct error *err)
{
    char link[PATH_MAX];
    ssize_t size = readlinkat(place, "", link, sizeof(link));

    if (size >= 0)
        return g_bytes_new(link, (size_t)size);
    error_sys(err, errno, "read %s", path);
    return NULL;
}

static GBytes *read_file(int place, const char *path, mode_t mode, struct error *err)
{
    AUTO(closep)
    int fd = S_ISREG(mode) ? open(io_fd_path(place, NULL).text, O_RDONLY | O_CLOEXEC) : -1;

    if (fd >= 0)
        return file_read_fd(fd, path, FILE_MAX_BYTES, err);
    error_sys(err, S_ISREG(mode) ? errno : S_ISDIR(mode) ? EISDIR : ENXIO, "read %s", path);
    return NULL;
}

struct version *version_read(const struct project *project, const char *path, struct error *err)
{
    AUTO(closep) int place = project_open_path(project, path, O_PATH | O_NOFOLLOW);
    struct stat status;

    if (place < 0 || fstat(place, &status) < 0) {
        error_sys(err, errno, "read %s", path);
        return NULL;
    }

    GBytes *content = S_ISLNK(status.st_mode) ? read_link(place, path, err)
                                              : read_file(place, path, status.st_mode, err);
    return content ? version_new(status.st_mode, content, NULL) : NULL;
}
