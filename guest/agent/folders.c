#include "guest/agent/folders.h"

#include "base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static void make(const char *path, bool stays_in_root)
{
    char part[PATH_MAX];

    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof(part), "%.*s", (int)(end - path), path);
        mkdir(part, 0755);

        AUTO(closep) int made = stays_in_root ? folders_open_in_root(part, O_PATH) : -1;
        if (stays_in_root && made < 0)
            return;
    }
}

void folders_make(const char *path)
{
    make(path, false);
}

int folders_open_in_root(const char *path, int flags)
{
    const struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                                  .resolve = RESOLVE_NO_XDEV };

    return (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
}

void folders_make_in_root(const char *path)
{
    make(path, true);
}

int folders_enter_root(pid_t pid)
{
    AUTO(closep) int outer = open("/", O_PATH | O_CLOEXEC);
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/root", pid);
    return outer < 0 || chroot(path) < 0 ? -1 : take_fd(&outer);
}

void folders_leave_root(int *outer)
{
    if (*outer >= 0 && (fchdir(*outer) < 0 || chroot(".") < 0))
        abort();
    closep(outer);
}
