/* Gets a notice of each exec from the kernel, as a rule before the new program has run. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct execs;

/*
 * Handles one exec, on a thread of its own and at real-time priority. It may block. `program` is
 * the executed file, which the handler borrows. Returning false says that no process of that file
 * is of interest, and spares the handler later calls for the file.
 */
typedef bool exec_handler(void *context, pid_t pid, int program);

/* Starts threads that last as long as the process. Returns NULL on failure. */
struct execs *execs_watch(exec_handler *handle, void *context, struct error *err);

/* Blocks until no handler is running. No handler is called afterwards. */
void execs_finish(struct execs *execs);

/* Returns a hash for this version of a file, or 0. An empty `path` means `dir` itself. */
uint64_t execs_file_identity(int dir, const char *path);

/* Returns the execs_file_identity of the program that a process runs. */
uint64_t execs_program_identity(pid_t pid);
