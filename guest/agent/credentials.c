#include "guest/agent/credentials.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define CREDENTIALS_DIR "/run/ramet/credentials"
#define TEMPORARY ".new"

bool credentials_exist(void)
{
    return access(CREDENTIALS_DIR, F_OK) == 0;
}

static int put(int dir, const char *name, const void *data, size_t size, struct error *err)
{
    unlinkat(dir, TEMPORARY, 0);

    AUTO(closep) int fd = openat(dir, TEMPORARY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 || io_write_all(fd, data, size) < 0 || renameat(dir, TEMPORARY, dir, name) < 0)
        return error_sys(err, errno, "write " CREDENTIALS_DIR "/%s", name);
    return 0;
}

static bool is_given(struct reader args, const char *name)
{
    for (size_t size; args.size > 0 && !args.bad; get_bytes(&args, &size))
        if (strcmp(get_text(&args), name) == 0)
            return true;
    return false;
}

int credentials_replace(struct reader *args, struct error *err)
{
    bool none = args->size == 0;

    mkdir(CREDENTIALS_DIR, 0755);
    AUTO(closedirp) DIR *dir = opendir(CREDENTIALS_DIR);
    if (!dir)
        return error_sys(err, errno, "open " CREDENTIALS_DIR);
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_type != DT_DIR && !is_given(*args, entry->d_name) &&
            unlinkat(dirfd(dir), entry->d_name, 0) < 0)
            return error_sys(err, errno, "remove " CREDENTIALS_DIR "/%s", entry->d_name);

    while (args->size > 0) {
        size_t size;
        const char *name = get_text(args);
        const uint8_t *data = get_bytes(args, &size);

        if (reader_check(args, err) < 0 || put(dirfd(dir), name, data, size, err) < 0)
            return -1;
    }
    if (none)
        rmdir(CREDENTIALS_DIR);
    return 0;
}
