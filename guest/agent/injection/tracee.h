/*
 * Steps a new process with ptrace, from one system call to the next. Signals and freezes affect the
 * process as usual meanwhile. Every function blocks, and all calls must come from one thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { TRACEE_ARGUMENTS = 6 };

struct tracee {
    pid_t pid;
    int memory;
    bool stopped;  /* false once the process has ended */
    bool entering; /* the process is about to make the system call `number` */
    uint64_t number;
};

#define TRACEE_NONE  \
    {                \
        .memory = -1 \
    }

/* Attaches, and stops the process at a system call. Fails if it has ended or has a tracer. */
bool tracee_attach(struct tracee *tracee, pid_t pid);
void tracee_detach(struct tracee *tracee);

/*
 * Runs the process up to its next system call. Returns false if it ends, is stopped by a signal, or
 * executes another program.
 */
bool tracee_step(struct tracee *tracee);

/* Makes the process run this system call before its own next. Returns the result, or -errno. */
int64_t tracee_call(struct tracee *tracee, long number, const uint64_t arguments[TRACEE_ARGUMENTS]);

uint64_t tracee_word(const struct tracee *tracee, uint64_t address); /* 0 if it cannot be read */

/* Writes to the process's memory, even where that is mapped read-only. */
bool tracee_write(const struct tracee *tracee, uint64_t address, const void *data, size_t size);
