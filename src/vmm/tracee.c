#include "vmm/tracee.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SYSCALL_STOP = SIGTRAP | 0x80, SYSCALL_INSTRUCTION_BYTES = 2, KERNEL_ERESTARTNOINTR = 513 };

static int failed(struct error *err)
{
    return errno == ESRCH || errno == ECHILD ? error_set(err, ERROR_NOT_RUNNING, "it has ended")
                                             : error_sys(err, errno, "ptrace");
}

/* Returns the status of the stop. */
static int await_stop(const struct tracee *tracee, struct error *err)
{
    siginfo_t info = { 0 };

    while (waitid(P_PID, (id_t)tracee->pid, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL) < 0)
        if (errno != EINTR)
            return failed(err);
    errno = ESRCH;
    return info.si_code == CLD_TRAPPED ? info.si_status : failed(err);
}

/* Runs the thread to the next entry or exit of a system call, and passes its signals on. */
static int step(const struct tracee *tracee, struct __ptrace_syscall_info *info, struct error *err)
{
    for (int status = 0; status != SYSCALL_STOP;) {
        long signal = status < NSIG ? status : 0;

        if (ptrace(PTRACE_SYSCALL, tracee->pid, 0L, signal) < 0)
            return failed(err);
        if ((status = await_stop(tracee, err)) < 0)
            return -1;
    }
    return ptrace(PTRACE_GET_SYSCALL_INFO, tracee->pid, sizeof(*info), info) < 0 ? failed(err) : 0;
}

int tracee_attach(struct tracee *tracee, pid_t pid, struct error *err)
{
    *tracee = (struct tracee){ .pid = pid };
    if (ptrace(PTRACE_SEIZE, pid, 0L, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL)) < 0 ||
        ptrace(PTRACE_INTERRUPT, pid, 0L, 0L) < 0)
        return failed(err);
    return await_stop(tracee, err) < 0 ? -1 : 0;
}

int tracee_detach(const struct tracee *tracee, struct error *err)
{
    return ptrace(PTRACE_DETACH, tracee->pid, 0L, 0L) < 0 ? failed(err) : 0;
}

int tracee_await_call(struct tracee *tracee, uint64_t number, struct error *err)
{
    struct __ptrace_syscall_info info = { 0 };

    while (info.op != PTRACE_SYSCALL_INFO_ENTRY || info.entry.nr != number)
        if (step(tracee, &info, err) < 0)
            return -1;
    tracee->call.number = number;
    memcpy(tracee->call.arguments, info.entry.args, sizeof(tracee->call.arguments));
    return 0;
}

static int set_registers(const struct tracee *tracee, const struct user_regs_struct *registers,
                         struct error *err)
{
    return ptrace(PTRACE_SETREGS, tracee->pid, 0L, registers) < 0 ? failed(err) : 0;
}

/* The call becomes a getpid, since a seccomp filter would judge the usual number for none, -1. */
int tracee_skip_call(struct tracee *tracee, struct error *err)
{
    struct __ptrace_syscall_info info;

    if (ptrace(PTRACE_GETREGS, tracee->pid, 0L, &tracee->registers) < 0)
        return failed(err);
    tracee->registers.orig_rax = SYS_getpid;
    return set_registers(tracee, &tracee->registers, err) < 0 ? -1 : step(tracee, &info, err);
}

int tracee_inject(struct tracee *tracee, const struct tracee_call *call, uint64_t instruction,
                  uint64_t *result, struct error *err)
{
    struct user_regs_struct registers = tracee->registers;
    struct __ptrace_syscall_info info;

    registers.rip = instruction ? instruction : registers.rip - SYSCALL_INSTRUCTION_BYTES;
    registers.rax = call->number;
    registers.rdi = call->arguments[0];
    registers.rsi = call->arguments[1];
    registers.rdx = call->arguments[2];
    registers.r10 = call->arguments[3];
    registers.r8 = call->arguments[4];
    registers.r9 = call->arguments[5];
    if (set_registers(tracee, &registers, err) < 0)
        return -1;

    /* A signal makes the kernel restart a clone, which then stops at its entry once more. */
    do {
        if (tracee_await_call(tracee, call->number, err) < 0 || step(tracee, &info, err) < 0)
            return -1;
    } while (info.exit.rval == -KERNEL_ERESTARTNOINTR);
    *result = (uint64_t)info.exit.rval;
    return info.exit.is_error
               ? error_sys(err, (int)-info.exit.rval, "system call %lu", call->number)
               : 0;
}

int tracee_return(const struct tracee *tracee, uint64_t result, struct error *err)
{
    struct user_regs_struct registers = tracee->registers;

    registers.rax = result;
    return set_registers(tracee, &registers, err);
}
