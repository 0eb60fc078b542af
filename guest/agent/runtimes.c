#include "guest/agent/runtimes.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/generators/java.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>

enum {
    /* Java's SecureRandom keeps what it has read from the kernel for 100 ms of the wall clock. */
    JAVA_BUFFER_MS = 102,
    JAVA_MAX_WAIT_MS = 250,
};

int runtimes_detach(struct error *err)
{
    static const char *const programs[] = { "/runtime/connect", "/runtime/modprobe",
                                            "/runtime/sftp-server" };

    for (size_t i = 0; i < COUNT_OF(programs); i++)
        if (link("/init", programs[i]) < 0)
            return error_sys(err, errno, "create %s", programs[i]);

    int folder = open_tree(AT_FDCWD, "/runtime", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return folder < 0 ? error_sys(err, errno, "keep the initramfs's /runtime") : folder;
}

int runtimes_prepare(int folder, struct error *err)
{
    if (mkdir(RUNTIME_DIR, 0755) < 0 ||
        move_mount(folder, "", AT_FDCWD, RUNTIME_DIR, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_sys(err, errno, "mount " RUNTIME_DIR);
    return 0;
}

/*
 * Waits until Java's buffer has expired, which keeps the clock right. Only if the guest's clock was
 * far ahead of the host's at the freeze is the clock set forward instead.
 */
static int outlast_java_buffer(int64_t frozen_at_ms, struct error *err)
{
    int64_t target_ms = frozen_at_ms + JAVA_BUFFER_MS;
    const struct timespec target = { target_ms / 1000, target_ms % 1000 * 1000000 };

    if (target_ms - clock_wall_ms() > JAVA_MAX_WAIT_MS &&
        clock_settime(CLOCK_REALTIME, &target) < 0)
        return error_sys(err, errno, "set the clock");
    while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &target, NULL) == EINTR)
        continue;
    return 0;
}

static bool has_java(const struct process_scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        for (size_t at = 0; at < scan->processes[i].finding_count; at++)
            if (scan->processes[i].findings[at] == &java_buffer)
                return true;
    return false;
}

int runtimes_renew(struct runtimes *runtimes, const struct process_scan *scan, bool enabled,
                   struct error *err)
{
    bool renews = enabled || !runtimes->off;

    runtimes->off = !enabled;
    injector_set_running(&runtimes->injector, enabled);
    if (!renews)
        return 0;
    if (process_scan_renew(scan, err) < 0)
        return -1;
    return has_java(scan) ? outlast_java_buffer(runtimes->frozen_at_ms, err) : 0;
}
