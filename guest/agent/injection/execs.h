/* Hears of each exec in the guest from the kernel, as a rule before the new program has run. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct execs;

/*
 * Runs on a thread of its own, at real-time priority, and may block. `program` is the open file.
 * Returns false if no process of that file is of interest, and is then not called for it again.
 */
typedef bool exec_handler(void *context, pid_t pid, int program);

/* Starts threads that last as long as the process. Returns NULL on failure. */
struct execs *execs_watch(exec_handler *handle, void *context, struct error *err);

/* Blocks until no handler runs. None is called afterwards. */
void execs_finish(struct execs *execs);

/* A number for this version of a file, or 0. With an empty path it is that of `dir` itself. */
uint64_t execs_file_identity(int dir, const char *path);

/* The same for the program that a process runs. */
uint64_t execs_program_identity(pid_t pid);
