#include "guest/agent/cgroup.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define WORKLOAD CGROUP_ROOT "/workload"

enum { FREEZE_WAIT_MS = 20000, RESERVE_KIB = 10 * 1024, RESERVE_SHARE = 64 };

struct path {
    char text[96];
};

static struct path command_path(uint64_t number, const char *file)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "%s/command-%lu/%s",
             number & CGROUP_BESIDE_WORKLOAD ? CGROUP_ROOT : WORKLOAD,
             number & ~CGROUP_BESIDE_WORKLOAD, file);
    return path;
}

/*
 * Keeps some memory from the workload. A guest that runs out as a whole can thrash for minutes,
 * reading its own programs back from the image, and starve the agent. When the workload reaches its
 * limit, the kernel kills one of its processes instead.
 */
static void limit_memory(void)
{
    static const char field[] = "MemAvailable:";
    char text[512];

    io_read_text(AT_FDCWD, "/proc/meminfo", text, sizeof(text));

    const char *found = strstr(text, field);
    long available_kib = found ? strtol(found + strlen(field), NULL, 10) : 0;
    long limit_kib = available_kib - available_kib / RESERVE_SHARE - RESERVE_KIB;
    snprintf(text, sizeof(text), "%ldK", limit_kib);
    if (limit_kib > 0)
        io_write_text(AT_FDCWD, WORKLOAD "/memory.max", text);
}

int cgroup_prepare(struct error *err)
{
    if (mkdir(WORKLOAD, 0755) < 0 || mkdir(WORKLOAD "/strays", 0755) < 0)
        return error_sys(err, errno, "create " WORKLOAD);
    if (access(WORKLOAD "/cgroup.kill", F_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED, "the kernel has no cgroup.kill (Linux 5.14)");

    /* The memory controller is optional: only the limit and reports of OOM kills need it. */
    io_write_text(AT_FDCWD, CGROUP_ROOT "/cgroup.subtree_control", "+memory");
    io_write_text(AT_FDCWD, WORKLOAD "/cgroup.subtree_control", "+memory");
    limit_memory();
    return 0;
}

int cgroup_create(uint64_t number, struct error *err)
{
    struct path path = command_path(number, "");
    int fd = mkdir(path.text, 0755) < 0 ? -1 : open(path.text, O_PATH | O_CLOEXEC);

    return fd < 0 ? error_sys(err, errno, "create %s", path.text) : fd;
}

int cgroup_kill(uint64_t number)
{
    return io_write_text(AT_FDCWD, command_path(number, "cgroup.kill").text, "1");
}

int cgroup_signal(uint64_t number, int signal)
{
    AUTO(fclosep) FILE *list = fopen(command_path(number, "cgroup.procs").text, "re");
    char line[32];

    while (list && fgets(line, sizeof(line), list)) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1)
            kill(pid, signal);
    }
    return list ? 0 : -1;
}

bool cgroup_saw_oom_kill(uint64_t number)
{
    char events[256];

    io_read_text(AT_FDCWD, command_path(number, "memory.events").text, events, sizeof(events));
    return strstr(events, "\noom_kill ") && !strstr(events, "\noom_kill 0");
}

bool cgroup_remove(uint64_t number)
{
    return rmdir(command_path(number, "").text) == 0 || errno == ENOENT;
}

static bool outside_workload(int proc, pid_t pid)
{
    char path[32];
    char text[1024];

    snprintf(path, sizeof(path), "%d/cgroup", pid);
    if (io_read_text(proc, path, text, sizeof(text)) <= 0 || strstr(text, "0::/workload/"))
        return false;

    /* A zombie cannot be moved, and will not run again unless it leads threads that do. */
    snprintf(path, sizeof(path), "%d/status", pid);
    return io_read_text(proc, path, text, sizeof(text)) > 0 &&
           !(strstr(text, "\nState:\tZ") && strstr(text, "\nThreads:\t1\n"));
}

/*
 * Lists the workload's processes in `pids`. Root can move a process out of the workload's cgroup,
 * so this moves each such process back, and returns how many there were.
 */
static int gather(struct writer *pids, struct error *err)
{
    AUTO(closedirp) DIR *proc = opendir("/proc");
    int strays = 0;

    if (!proc)
        return error_sys(err, errno, "list /proc");

    pids->size = 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        /* Session 0 is the kernel's, and session 1 the agent's, which every command leaves. */
        if (pid <= 1 || getsid(pid) <= 1)
            continue;
        put_raw(pids, &pid, sizeof(pid));
        if (!outside_workload(dirfd(proc), pid))
            continue;
        strays++;
        mkdir(WORKLOAD "/strays", 0755);
        if (io_write_text(AT_FDCWD, WORKLOAD "/strays/cgroup.procs", entry->d_name) < 0 &&
            errno != ESRCH)
            return error_sys(err, errno, "move process %d back into the workload", pid);
    }
    return strays;
}

static int await_frozen(struct wait wait, struct error *err)
{
    AUTO(closep) int fd = open(WORKLOAD "/cgroup.events", O_RDONLY | O_CLOEXEC);

    for (;;) {
        char events[128] = "";
        if (fd < 0 || pread(fd, events, sizeof(events) - 1, 0) < 0)
            return error_sys(err, errno, "read " WORKLOAD "/cgroup.events");
        if (clock_monotonic_ms() > wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT,
                             "a process was still in an uninterruptible call after %d s",
                             FREEZE_WAIT_MS / 1000);
        if (strstr(events, "frozen 1"))
            return 0;
        /* The wait is short, since the kernel delays an event within 10 ms of another. */
        wait_fd(wait_for_ms(1), fd, POLLPRI, err);
    }
}

int cgroup_freeze(struct writer *pids, struct error *err)
{
    struct wait wait = wait_for_ms(FREEZE_WAIT_MS);
    struct error ignored;
    int strays;

    if (io_write_text(AT_FDCWD, WORKLOAD "/cgroup.freeze", "1") < 0)
        return error_sys(err, errno, "write " WORKLOAD "/cgroup.freeze");
    do
        strays = await_frozen(wait, err) < 0 ? -1 : gather(pids, err);
    while (strays > 0);
    if (strays < 0)
        cgroup_thaw(&ignored);
    return strays;
}

int cgroup_thaw(struct error *err)
{
    if (io_write_text(AT_FDCWD, WORKLOAD "/cgroup.freeze", "0") < 0)
        return error_sys(err, errno, "write " WORKLOAD "/cgroup.freeze");
    return 0;
}
