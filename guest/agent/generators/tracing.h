/* Stops single threads of the workload with ptrace. The thread must be frozen when it is taken. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/user.h>

/* The thread then stays stopped through a thaw. False if it has ended or has a tracer already. */
bool tracing_stop(pid_t thread);
void tracing_release(pid_t thread);

/* Of a thread that tracing_stop has stopped, or that it can. */
bool tracing_read_registers(pid_t thread, struct user_regs_struct *out);
