/*
 * Holds a new process with ptrace, from one system call to the next. Its signals and
 * freezes take their usual course meanwhile. Every call blocks, and must come from one thread.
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
    bool stopped;  /* false once it has ended */
    bool entering; /* it is about to make the system call `number` */
    uint64_t number;
};

#define TRACEE_NONE  \
    {                \
        .memory = -1 \
    }

/* False if the process has ended, or has a tracer already. */
bool tracee_attach(struct tracee *tracee, pid_t pid);
void tracee_detach(struct tracee *tracee);

/* Runs it up to its next system call. False if it ends, is stopped, or runs another program. */
bool tracee_step(struct tracee *tracee);

/* Has it make this call ahead of its own next one. Returns the result, or a negative errno. */
int64_t tracee_call(struct tracee *tracee, long number, const uint64_t arguments[TRACEE_ARGUMENTS]);

uint64_t tracee_word(const struct tracee *tracee, uint64_t address); /* 0 if it cannot be read */

/* Also to memory that is not writable. */
bool tracee_write(const struct tracee *tracee, uint64_t address, const void *data, size_t size);
