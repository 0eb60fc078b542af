#include "store/file_identity.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

struct file_identity file_identity_at(int dir, const char *name)
{
    struct stat status;

    if (fstatat(dir, name, &status, AT_EMPTY_PATH) < 0)
        return (struct file_identity){ 0 };
    return (struct file_identity){ status.st_dev, status.st_ino, status.st_size,
                                   nanoseconds(status.st_mtim), nanoseconds(status.st_ctim) };
}

bool file_identity_matches(const struct file_identity *a, const struct file_identity *b)
{
    return a->inode && memcmp(a, b, sizeof(*a)) == 0;
}
