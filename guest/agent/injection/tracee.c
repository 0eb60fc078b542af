#include "guest/agent/injection/tracee.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

enum {
    OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC,
    SYSTEM_CALL_STOP = SIGTRAP | 0x80,
    SYSTEM_CALL_INSTRUCTION_BYTES = 2,
};

/* Waits for the next stop. Returns the wait status >> 8, or 0 if the process has ended. */
static int await_stop(struct tracee *tracee)
{
    int status = 0;

    while (waitpid(tracee->pid, &status, __WALL) < 0 && errno == EINTR)
        continue;
    tracee->entering = false;
    tracee->stopped = WIFSTOPPED(status);
    return tracee->stopped ? status >> 8 : 0;
}

/*
 * Waits for a stop at either end of a system call, and passes signals on. It gives up on a process
 * that a signal stops, because a debugger may be about to attach to that process.
 */
static bool await_system_call(struct tracee *tracee)
{
    for (;;) {
        int stop = await_stop(tracee);
        int event = stop >> 8;
        long signal = stop & 0xff;

        if (stop == 0 || stop == SYSTEM_CALL_STOP || event == PTRACE_EVENT_EXEC ||
            (event == PTRACE_EVENT_STOP && signal != SIGTRAP))
            return stop == SYSTEM_CALL_STOP;
        ptrace(PTRACE_SYSCALL, tracee->pid, NULL, event ? 0 : signal);
    }
}

static bool run_to_system_call(struct tracee *tracee)
{
    if (!tracee->stopped)
        return false;
    /* This fails only if the process was killed, which the wait then reports. */
    ptrace(PTRACE_SYSCALL, tracee->pid, NULL, NULL);
    return await_system_call(tracee);
}

/* Records the system call. Returns false if it is not x86-64's, whose registers alone are known. */
static bool note_system_call(struct tracee *tracee)
{
    struct __ptrace_syscall_info info = { 0 };

    ptrace(PTRACE_GET_SYSCALL_INFO, tracee->pid, sizeof(info), &info);
    tracee->entering = info.op == PTRACE_SYSCALL_INFO_ENTRY;
    tracee->number = info.entry.nr;
    return info.arch == AUDIT_ARCH_X86_64;
}

bool tracee_attach(struct tracee *tracee, pid_t pid)
{
    char path[32];

    if (ptrace(PTRACE_SEIZE, pid, NULL, (long)OPTIONS) < 0)
        return false;
    tracee->pid = pid;
    ptrace(PTRACE_INTERRUPT, pid, NULL, NULL);
    if (!await_system_call(tracee) || !note_system_call(tracee))
        return false;
    snprintf(path, sizeof(path), "/proc/%d/mem", pid);
    tracee->memory = open(path, O_RDWR | O_CLOEXEC);
    return tracee->memory >= 0;
}

void tracee_detach(struct tracee *tracee)
{
    closep(&tracee->memory);
    /* If the process has died, the tracer must wait for it before its parent can. */
    if (tracee->stopped && ptrace(PTRACE_DETACH, tracee->pid, NULL, NULL) < 0)
        await_stop(tracee);
    tracee->stopped = false;
}

bool tracee_step(struct tracee *tracee)
{
    /* The stop after an entry is that call's exit. */
    if (tracee->entering && !run_to_system_call(tracee))
        return false;
    return run_to_system_call(tracee) && note_system_call(tracee) && tracee->entering;
}

/*
 * A seccomp filter could kill the process for an injected call. Suspending filters needs
 * CONFIG_CHECKPOINT_RESTORE, and without that only a process with no filter is safe.
 */
static bool suspend_seccomp(const struct tracee *tracee)
{
    const long options = OPTIONS | PTRACE_O_SUSPEND_SECCOMP;
    char path[32];
    char status[4096];

    if (ptrace(PTRACE_SETOPTIONS, tracee->pid, NULL, options) == 0)
        return true;
    snprintf(path, sizeof(path), "/proc/%d/status", tracee->pid);
    return io_read_text(AT_FDCWD, path, status, sizeof(status)) > 0 &&
           strstr(status, "\nSeccomp:\t0");
}

/* No signal handler runs between a call's entry and exit, so none sees the changed registers. */
int64_t tracee_call(struct tracee *tracee, long number, const uint64_t arguments[TRACEE_ARGUMENTS])
{
    struct user_regs_struct own;

    if ((!tracee->entering && !tracee_step(tracee)) ||
        ptrace(PTRACE_GETREGS, tracee->pid, NULL, &own) < 0)
        return -ESRCH;

    struct user_regs_struct ours = own;
    ours.orig_rax = (uint64_t)number;
    ours.rdi = arguments[0];
    ours.rsi = arguments[1];
    ours.rdx = arguments[2];
    ours.r10 = arguments[3];
    ours.r8 = arguments[4];
    ours.r9 = arguments[5];

    if (!suspend_seccomp(tracee))
        return -EPERM;
    if (ptrace(PTRACE_SETREGS, tracee->pid, NULL, &ours) < 0 || !run_to_system_call(tracee) ||
        ptrace(PTRACE_GETREGS, tracee->pid, NULL, &ours) < 0)
        return -ESRCH;
    ptrace(PTRACE_SETOPTIONS, tracee->pid, NULL, (long)OPTIONS); /* seccomp applies again */

    own.rip -= SYSTEM_CALL_INSTRUCTION_BYTES;
    own.rax = own.orig_rax;
    own.orig_rax = UINT64_MAX; /* marks no call as under way, so the kernel restarts none */
    return ptrace(PTRACE_SETREGS, tracee->pid, NULL, &own) < 0 ? -ESRCH : (int64_t)ours.rax;
}

uint64_t tracee_word(const struct tracee *tracee, uint64_t address)
{
    uint64_t word;

    return pread(tracee->memory, &word, sizeof(word), (off_t)address) == sizeof(word) ? word : 0;
}

bool tracee_write(const struct tracee *tracee, uint64_t address, const void *data, size_t size)
{
    return io_pwrite_all(tracee->memory, data, size, (off_t)address) == 0;
}
