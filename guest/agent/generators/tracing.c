#include "guest/agent/generators/tracing.h"

#include "base/wait.h"

#include <sys/ptrace.h>
#include <unistd.h>

enum { STOP_WAIT_MS = 1000, STOP_POLL_US = 50 };

static bool get_registers(pid_t thread, struct user_regs_struct *out)
{
    return ptrace(PTRACE_GETREGS, thread, NULL, out) == 0;
}

/* It polls, because a wait could take the exit status of a command that has just been killed. */
bool tracing_stop(pid_t thread)
{
    int64_t deadline_ms = clock_monotonic_ms() + STOP_WAIT_MS;
    struct user_regs_struct registers;

    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) < 0)
        return false;
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
    while (!get_registers(thread, &registers)) {
        if (clock_monotonic_ms() > deadline_ms)
            return false;
        usleep(STOP_POLL_US);
    }
    return true;
}

void tracing_release(pid_t thread)
{
    ptrace(PTRACE_DETACH, thread, NULL, NULL);
}

bool tracing_read_registers(pid_t thread, struct user_regs_struct *out)
{
    if (get_registers(thread, out))
        return true;
    if (!tracing_stop(thread))
        return false;

    bool read = get_registers(thread, out);
    tracing_release(thread);
    return read;
}
