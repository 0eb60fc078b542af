#include "base/process.h"

#include "base/file.h"
#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    CHILD_STACK_BYTES = 64 * 1024,
    KILL_WAIT_MS = 30000,
    TERMINATE_WAIT_MS = 5000,
    OUTPUT_TAIL_BYTES = 1000,
};

char *process_find(const char *program, const char *package, struct error *err)
{
    static const char *const sbin[] = { "/usr/sbin", "/sbin" };
    char *path = g_find_program_in_path(program);

    for (size_t i = 0; !path && i < COUNT_OF(sbin) && !strchr(program, '/'); i++) {
        g_autofree char *candidate = g_build_filename(sbin[i], program, NULL);
        path = g_find_program_in_path(candidate);
    }
    if (!path)
        error_set(err, ERROR_UNSUPPORTED, "%s was not found; install it with: sudo apt install %s",
                  program, package);
    return path;
}

struct launch {
    const struct process_spec *spec;
    int null_fd;
    int errnum; /* set by the child, which shares the parent's memory until its exec */
    const char *failed_step;
};

/* This may make only system calls, since the parent's other threads run on in the same memory. */
__attribute__((no_sanitize("address", "thread"))) static int child_main(void *data)
{
    struct launch *launch = data;
    const struct process_spec *spec = launch->spec;
    int moved[PROCESS_MAX_FDS];
    sigset_t blocked;
    bool ok = setsid() >= 0 && fchdir(spec->cwd) == 0;

    /* Each descriptor first moves above all targets, since its number may be another's target. */
    for (int i = 0; ok && i < spec->fd_count; i++) {
        moved[i] = fcntl(spec->fds[i] < 0 ? launch->null_fd : spec->fds[i], F_DUPFD_CLOEXEC,
                         spec->fd_count);
        ok = moved[i] >= 0;
    }
    for (int i = 0; ok && i < spec->fd_count; i++)
        ok = dup2(moved[i], i) == i;
    ok = ok && close_range((unsigned)spec->fd_count, ~0U, 0) == 0;
    if (ok && spec->confinement)
        ok = !(launch->failed_step = spec->confinement->enter(spec->confinement->data));
    /* Process 1 of a pid namespace ignores a SIGTERM for which it has no handler. */
    ok = ok &&
         (spec->outlive || prctl(PR_SET_PDEATHSIG, spec->confinement ? SIGKILL : SIGTERM) == 0);
    if (ok) {
        if (spec->traceable)
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* fails harmlessly without Yama */
        signal(SIGPIPE, SIG_DFL);
        sigemptyset(&blocked);
        if (spec->blocks_termination) {
            sigaddset(&blocked, SIGTERM);
            sigaddset(&blocked, SIGHUP);
        }
        sigprocmask(SIG_SETMASK, &blocked, NULL);
        execve(spec->path, (char *const *)spec->argv,
               spec->environment ? spec->environment : environ);
    }
    launch->errnum = errno;
    return 127;
}

/*
 * Moving a process into a cgroup waits for all CPUs, so the child starts in its cgroup instead.
 * Only clone3 can do that, and libc has no wrapper for it that calls a function on the new stack.
 */
static pid_t clone_into_cgroup(const struct clone_args *arguments, struct launch *launch)
{
    long result = SYS_clone3;

    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "mov %%eax, %%edi\n"
                     "mov %[exit], %%eax\n"
                     "syscall\n"
                     "1:"
                     : "+a"(result)
                     : "D"(arguments), "S"(sizeof(*arguments)), "d"(launch),
                       "b"(child_main), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "memory");
    if (result < 0)
        errno = (int)-result;
    return (pid_t)MAX(result, -1);
}

/* This avoids fork(2), which would copy the daemon's page tables for each VMM that it starts. */
static pid_t start_child(struct launch *launch, int *pidfd)
{
    const struct confinement *confinement = launch->spec->confinement;
    g_autofree char *stack = g_malloc(CHILD_STACK_BYTES);
    uint64_t flags =
        CLONE_VM | CLONE_VFORK | CLONE_PIDFD | (confinement ? confinement->namespaces : 0);

    if (!confinement || confinement->cgroup < 0)
        return clone(child_main, stack + CHILD_STACK_BYTES, (int)flags | SIGCHLD, launch, pidfd);
    return clone_into_cgroup(&(struct clone_args){ .flags = flags | CLONE_INTO_CGROUP,
                                                   .pidfd = (uintptr_t)pidfd,
                                                   .exit_signal = SIGCHLD,
                                                   .stack = (uintptr_t)stack,
                                                   .stack_size = CHILD_STACK_BYTES,
                                                   .cgroup = (uint64_t)confinement->cgroup },
                             launch);
}

int process_spawn(const struct process_spec *spec, struct process *out, struct error *err)
{
    AUTO(closep) int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct launch launch = { .spec = spec, .null_fd = null_fd };
    struct process child = PROCESS_NONE;
    sigset_t all;
    sigset_t before;

    g_assert(spec->fd_count >= 3 && spec->fd_count <= PROCESS_MAX_FDS);
    if (null_fd < 0)
        return error_sys(err, errno, "open /dev/null");

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    child.pid = start_child(&launch, &child.pidfd);
    int errnum = child.pid < 0 ? errno : launch.errnum;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (child.pid < 0 && spec->confinement && errnum != EAGAIN && errnum != ENOMEM)
        launch.failed_step = "make namespaces";
    if (errnum) {
        process_kill(&child);
        if (!launch.failed_step)
            return error_sys(err, errnum, "start %s", spec->path);
        return error_set(err, ERROR_UNSUPPORTED, "it could not %s: %s", launch.failed_step,
                         strerror(errnum));
    }
    *out = child;
    return 0;
}

static bool wait_exit(const struct process *process, int timeout_ms)
{
    struct error ignored;

    return wait_fd(wait_for_ms(timeout_ms), process->pidfd, POLLIN, &ignored) == 0;
}

/* Returns false for an adopted process, since only the parent of a process learns its status. */
static bool peek_status(const struct process *process, siginfo_t *info)
{
    *info = (siginfo_t){ 0 };
    return waitid(P_PIDFD, (id_t)process->pidfd, info, WEXITED | WNOWAIT | WNOHANG) == 0 &&
           info->si_pid != 0;
}

bool process_ended(const struct process *process, int timeout_ms, char *how, size_t how_size)
{
    siginfo_t info;

    if (!wait_exit(process, timeout_ms))
        return false;
    if (!peek_status(process, &info))
        snprintf(how, how_size, "exited");
    else if (info.si_code == CLD_EXITED)
        snprintf(how, how_size, "exited with status %d", info.si_status);
    else
        snprintf(how, how_size, "was killed by signal %d", info.si_status);
    return true;
}

bool process_exited_within(const struct process *process, int highest_status)
{
    siginfo_t info;

    return peek_status(process, &info) && info.si_code == CLD_EXITED &&
           info.si_status <= highest_status;
}

bool process_succeeded(const struct process *process)
{
    return process_exited_within(process, 0);
}

void process_kill(struct process *process)
{
    siginfo_t info;

    if (process->pidfd < 0)
        return;
    pidfd_send_signal(process->pidfd, SIGKILL, NULL, 0);
    if (wait_exit(process, KILL_WAIT_MS))
        waitid(P_PIDFD, (id_t)process->pidfd, &info, WEXITED | WNOHANG);
    closep(&process->pidfd);
    *process = PROCESS_NONE;
}

void process_kill_group(struct process *process)
{
    /* While the leader has not been reaped, no other group can have its number. */
    if (process->pidfd >= 0 && pidfd_send_signal(process->pidfd, 0, NULL, 0) == 0)
        kill(-process->pid, SIGKILL);
    process_kill(process);
}

static char *path_of_descriptor(pid_t pid, int fd)
{
    g_autofree char *link = g_strdup_printf("/proc/%d/fd/%d", pid, fd);

    return g_file_read_link(link, NULL);
}

/* Paths are compared, because the status of another program's file can hang. */
void process_kill_writers(int dir, const char *name)
{
    struct error ignored;
    AUTO(closep) int file = file_open(dir, name, &ignored);
    g_autofree char *path = file < 0 ? NULL : path_of_descriptor(getpid(), file);
    g_autoptr(GDir) proc = path ? g_dir_open("/proc", 0, NULL) : NULL;

    for (const char *entry; proc && (entry = g_dir_read_name(proc));) {
        struct process process = { .pid = (pid_t)strtol(entry, NULL, 10) };

        process.pidfd = pidfd_open(process.pid, 0);

        g_autofree char *output = path_of_descriptor(process.pid, STDOUT_FILENO);
        if (g_strcmp0(output, path) == 0)
            process_kill_group(&process);
        closep(&process.pidfd);
    }
}

int process_save(const struct process *process, char *text, size_t size, struct error *err)
{
    enum { START_TIME_FIELD = 20 }; /* counted from the field after the command's name */
    char path[32];
    char status[1024];
    char boot[40];

    snprintf(path, sizeof(path), "/proc/%d/stat", process->pid);
    if (io_read_text(AT_FDCWD, path, status, sizeof(status)) < 0 ||
        io_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)) < 0)
        return error_sys(err, errno, "identify process %d", process->pid);

    const char *name_end = strrchr(status, ')');
    g_auto(GStrv) fields = g_strsplit(name_end ? name_end : "", " ", -1);
    if (g_strv_length(fields) <= START_TIME_FIELD)
        return error_set(err, ERROR_INTERNAL, "%s has too few fields", path);
    snprintf(text, size, "%d %s %s", process->pid, fields[START_TIME_FIELD], boot);
    return 0;
}

bool process_is_asked_to_end(pid_t pid)
{
    static const char field[] = "\nShdPnd:";
    char path[32];
    char status[4096];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    io_read_text(AT_FDCWD, path, status, sizeof(status));

    const char *pending = strstr(status, field);
    return pending && strtoull(pending + strlen(field), NULL, 16) >> (SIGTERM - 1) & 1;
}

int process_adopt(const char *text, struct process *out, struct error *err)
{
    struct process found = { .pid = (pid_t)strtol(text, NULL, 10) };
    char now[128];

    /* The pidfd is opened first, so that it refers to the very process that passes the check. */
    found.pidfd = pidfd_open(found.pid, 0);
    if (found.pidfd < 0 || process_save(&found, now, sizeof(now), err) < 0 ||
        strcmp(now, text) != 0 || wait_exit(&found, 0)) {
        closep(&found.pidfd);
        return error_set(err, ERROR_NOT_FOUND, "process %d is gone", found.pid);
    }
    pidfd_send_signal(found.pidfd, SIGCONT, NULL, 0);
    *out = found;
    return 0;
}

/* Reports each line of output to `progress`, and leaves the last OUTPUT_TAIL_BYTES in `tail`. */
static int relay_output(int fd, struct wait wait, const struct progress *progress, GString *tail,
                        struct error *err)
{
    g_autoptr(GString) line = g_string_new(NULL);
    char block[4096];

    for (;;) {
        if (wait_fd(wait, fd, POLLIN, err) < 0)
            return -1;
        ssize_t count = read(fd, block, sizeof(block));
        if (count == 0)
            return 0;
        if (count < 0)
            return error_sys(err, errno, "read its output");

        g_string_append_len(tail, block, count);
        if (tail->len > OUTPUT_TAIL_BYTES)
            g_string_erase(tail, 0, (gssize)(tail->len - OUTPUT_TAIL_BYTES));
        for (ssize_t i = 0; i < count; i++) {
            if (block[i] == '\n') {
                progress_report(progress, "%s", line->str);
                g_string_truncate(line, 0);
            } else if (line->len < OUTPUT_TAIL_BYTES) {
                g_string_append_c(line, block[i]);
            }
        }
    }
}

int process_run(const char *const *argv, int cwd, int file, int64_t timeout_ms,
                const struct progress *progress, struct error *err)
{
    AUTO(process_kill) struct process child = PROCESS_NONE;
    g_autoptr(GString) tail = g_string_new(NULL);
    struct wait wait = wait_for_ms(timeout_ms);
    int ends[2];

    wait.hangup_fd = progress->hangup_fd;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, errno, "create a pipe");
    AUTO(closep) int output = ends[0];
    const int fds[] = { -1, ends[1], ends[1], file };
    const struct process_spec spec = {
        .path = argv[0], .argv = argv, .fds = fds, .fd_count = file < 0 ? 3 : 4, .cwd = cwd
    };
    int result = process_spawn(&spec, &child, err);
    close(ends[1]);
    if (result < 0)
        return -1;

    if (relay_output(output, wait, progress, tail, err) < 0 ||
        wait_fd(wait, child.pidfd, POLLIN, err) < 0) {
        /* SIGTERM comes first, and reading goes on, so the tool can remove temporary files. */
        const struct progress quiet = { .hangup_fd = -1 };
        struct error ignored;
        kill(-child.pid, SIGTERM);
        relay_output(output, wait_for_ms(TERMINATE_WAIT_MS), &quiet, tail, &ignored);
        kill(-child.pid, SIGKILL);
        return error_wrap(err, "run %s", argv[0]);
    }

    char how[64] = "";
    if (process_succeeded(&child))
        return 0;
    process_ended(&child, 0, how, sizeof(how));
    return error_set(err, ERROR_INTERNAL, "%s %s:\n%s", argv[0], how, g_strchomp(tail->str));
}
