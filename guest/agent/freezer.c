/*
 * A thread freezes only as it leaves the kernel. If it waits there for another process of the
 * workload, as a reader of a FUSE mount waits for the server, and that process is frozen first, it
 * never does. So such threads are told to stop, by ptrace, and the workload runs on until they
 * have.
 */
#include "guest/agent/freezer.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/generators/threads.h"
#include "guest/agent/init.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>

enum {
    FREEZE_WAIT_MS = 20000,
    STALL_MS = 100,    /* a freeze that takes longer is helped along */
    RELEASE_MS = 4000, /* stopped threads may in turn be what others wait for */
};

static bool outside_workload(int proc, pid_t pid)
{
    char path[32];
    char text[1024];

    snprintf(path, sizeof(path), "%d/cgroup", pid);
    if (io_read_text(proc, path, text, sizeof(text)) <= 0 ||
        strstr(text, "0::/" CGROUP_WORKLOAD "/") || strstr(text, "0::/" CGROUP_WORKLOAD "\n"))
        return false;

    /* A zombie cannot be moved, and will not run again unless it leads threads that do. */
    snprintf(path, sizeof(path), "%d/status", pid);
    return io_read_text(proc, path, text, sizeof(text)) > 0 &&
           !(strstr(text, "\nState:\tZ") && strstr(text, "\nThreads:\t1\n"));
}

/* Returns the next process of the workload in /proc, or 0. */
static pid_t next_process(DIR *proc)
{
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        /* Session 0 is the kernel's, and session 1 the agent's, which every command leaves. */
        if (pid > 1 && getsid(pid) > 1)
            return pid;
    }
    return 0;
}

/*
 * Lists the workload's processes in `pids`. The kernel can start a process outside the workload's
 * cgroup, and so can root through the agent's namespace. This moves each such process in, and
 * returns how many there were.
 */
static int gather(struct writer *pids, struct error *err)
{
    AUTO(closedirp) DIR *proc = opendir("/proc");
    int strays = 0;

    if (!proc)
        return error_sys(err, errno, "list /proc");

    pids->size = 0;
    for (pid_t pid; (pid = next_process(proc));) {
        put_raw(pids, &pid, sizeof(pid));
        if (!outside_workload(dirfd(proc), pid))
            continue;
        strays++;
        if (cgroup_move_into_workload(pid, "strays") < 0 && errno != ESRCH)
            return error_sys(err, errno, "move process %d back into the workload", pid);
    }
    return strays;
}

static int set_frozen(const char *value, struct error *err)
{
    if (io_write_text(cgroup_root(), CGROUP_WORKLOAD "/cgroup.freeze", value) < 0)
        return error_sys(err, errno, "write the workload's cgroup.freeze");
    return 0;
}

static bool await_frozen(int64_t timeout_ms)
{
    AUTO(closep)
    int fd = openat(cgroup_root(), CGROUP_WORKLOAD "/cgroup.events", O_RDONLY | O_CLOEXEC);
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    struct error ignored;

    for (;;) {
        char events[128] = "";

        if (pread(fd, events, sizeof(events) - 1, 0) > 0 && strstr(events, "frozen 1"))
            return true;
        if (clock_monotonic_ms() > deadline_ms)
            return false;
        /* The wait is short, since the kernel delays an event within 10 ms of another. */
        wait_fd(wait_for_ms(1), fd, POLLPRI, &ignored);
    }
}

struct thread_id {
    pid_t process;
    pid_t thread;
};

static void read_thread_file(struct thread_id id, const char *name, char *text, size_t size)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", id.process, id.thread, name);
    io_read_text(AT_FDCWD, path, text, size);
}

static char state_of(struct thread_id id)
{
    char text[128];

    read_thread_file(id, "stat", text, sizeof(text));

    const char *end = strrchr(text, ')');
    return (char)(end && end[1] ? end[2] : 'X');
}

/* Lists the threads in an uninterruptible wait, as struct thread_id. */
static void list_waiting(struct writer *waiting)
{
    AUTO(closedirp) DIR *proc = opendir("/proc");
    char path[32];

    waiting->size = 0;
    for (struct thread_id id; (id.process = next_process(proc));) {
        snprintf(path, sizeof(path), "/proc/%d/task", id.process);

        AUTO(closedirp) DIR *threads = opendir(path);
        for (const struct dirent *entry; threads && (entry = readdir(threads));)
            if ((id.thread = (pid_t)strtol(entry->d_name, NULL, 10)) > 0 && state_of(id) == 'D')
                put_raw(waiting, &id, sizeof(id));
    }
}

static bool is_in_fuse(const char *place)
{
    return strstr(place, "fuse") || strcmp(place, "request_wait_answer") == 0;
}

static bool any_in_fuse(const struct writer *waiting)
{
    char place[64];

    for (size_t i = 0; i < ITEM_COUNT(struct thread_id, *waiting); i++) {
        read_thread_file(ITEMS(struct thread_id, *waiting)[i], "wchan", place, sizeof(place));
        if (is_in_fuse(place))
            return true;
    }
    return false;
}

static int explain(const struct writer *waiting, struct error *err)
{
    const struct thread_id *threads = ITEMS(struct thread_id, *waiting);
    char name[32];
    char place[64];

    for (size_t i = 0; i < ITEM_COUNT(struct thread_id, *waiting); i++) {
        read_thread_file(threads[i], "comm", name, sizeof(name));
        read_thread_file(threads[i], "wchan", place, sizeof(place));
        if (strcmp(place, "kernel_clone") == 0)
            continue; /* it waits in vfork, which counts as frozen */

        bool fuse = is_in_fuse(place);
        return error_set(err, ERROR_TIMEOUT,
                         "after %d s, process %d (%.*s) still waited%s in the kernel's %s",
                         FREEZE_WAIT_MS / 1000, init_inner_pid(threads[i].process),
                         (int)strcspn(name, "\n"), name, fuse ? " for a FUSE server," : "", place);
    }
    return error_set(err, ERROR_TIMEOUT, "after %d s, a process was still busy in the kernel",
                     FREEZE_WAIT_MS / 1000);
}

/* A thread that has not stopped yet is let go when it does; see command.c. */
static void release(struct writer *stopped)
{
    for (size_t i = 0; i < ITEM_COUNT(pid_t, *stopped); i++)
        thread_resume(ITEMS(pid_t, *stopped)[i]);
    writer_clear(stopped);
}

/* Thaws the workload until the `waiting` threads have stopped, or until the deadline. */
static int stop_waiting(const struct writer *waiting, struct writer *stopped, int64_t deadline_ms,
                        struct error *err)
{
    const struct thread_id *threads = ITEMS(struct thread_id, *waiting);
    size_t count = ITEM_COUNT(struct thread_id, *waiting);

    for (size_t i = 0; i < count; i++) {
        ptrace(PTRACE_SEIZE, threads[i].thread, NULL, NULL);
        if (ptrace(PTRACE_INTERRUPT, threads[i].thread, NULL, NULL) == 0)
            put_raw(stopped, &threads[i].thread, sizeof(pid_t));
    }
    if (set_frozen("0", err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        while (strchr("DR", state_of(threads[i])) && clock_monotonic_ms() < deadline_ms)
            usleep(1000);
    return set_frozen("1", err);
}

static int freeze_all(struct process_scan *scan, int64_t deadline_ms, struct error *err)
{
    AUTO(writer_clear) struct writer waiting = { 0 };
    AUTO(release) struct writer stopped = { 0 };
    int64_t release_ms = clock_monotonic_ms() + RELEASE_MS;
    int64_t stall_ms = STALL_MS;

    while (!await_frozen(MIN(stall_ms, deadline_ms - clock_monotonic_ms()))) {
        list_waiting(&waiting);
        if (clock_monotonic_ms() > deadline_ms)
            return explain(&waiting, err);
        if (waiting.size == 0)
            continue;
        /* A slow disk needs only time, and each thaw lets new calls begin. */
        stall_ms = any_in_fuse(&waiting) ? STALL_MS : 4 * stall_ms;
        if (clock_monotonic_ms() > release_ms) {
            release(&stopped);
            release_ms = clock_monotonic_ms() + RELEASE_MS;
        }
        process_scan_resume_threads(scan);
        if (stop_waiting(&waiting, &stopped, clock_monotonic_ms() + 5L * STALL_MS, err) < 0)
            return -1;
    }
    /* A thread that is let go freezes before it runs an instruction of its own. */
    if (stopped.size == 0)
        return 0;
    release(&stopped);
    return freeze_all(scan, deadline_ms, err);
}

int freezer_freeze(struct process_scan *scan, struct writer *pids, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + FREEZE_WAIT_MS;
    struct error ignored;
    int strays;

    if (set_frozen("1", err) < 0)
        return -1;
    do {
        strays = freeze_all(scan, deadline_ms, err) < 0 ? -1 : gather(pids, err);
        if (strays > 0 && clock_monotonic_ms() > deadline_ms)
            strays = error_set(err, ERROR_TIMEOUT, "processes kept leaving the workload's cgroup");
    } while (strays > 0);
    if (strays < 0)
        freezer_thaw(&ignored);
    return strays;
}

int freezer_thaw(struct error *err)
{
    return set_frozen("0", err);
}
