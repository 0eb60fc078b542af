/*
 * Traces the system calls of a child's main thread, and makes calls in it. Only the thread that has
 * attached may use a tracee. The calls block with no timeout, and fail with ERROR_NOT_RUNNING once
 * the child has ended. They never reap it. If the tracing thread ends, the child is killed.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

struct tracee_call {
    uint64_t number;
    uint64_t arguments[6];
};

struct tracee {
    pid_t pid;
    struct tracee_call call;           /* The last call that the thread has entered. */
    struct user_regs_struct registers; /* As they were in the call that was skipped. */
};

/* Stops the thread. */
int tracee_attach(struct tracee *tracee, pid_t pid, struct error *err);
int tracee_detach(const struct tracee *tracee, struct error *err);

/* Runs the thread until it enters the system call `number`. */
int tracee_await_call(struct tracee *tracee, uint64_t number, struct error *err);

/*
 * tracee_skip_call leaves the entered call undone. Any number of tracee_inject may follow, and then
 * tracee_return must set what the thread takes for the skipped call's result.
 *
 * An injected call runs the `syscall` instruction at `instruction`, or with 0 the thread's own.
 */
int tracee_skip_call(struct tracee *tracee, struct error *err);
int tracee_inject(struct tracee *tracee, const struct tracee_call *call, uint64_t instruction,
                  uint64_t *result, struct error *err);
int tracee_return(const struct tracee *tracee, uint64_t result, struct error *err);
