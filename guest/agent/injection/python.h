/* Gives a new CPython process the hook of runtimes/python, before the interpreter starts. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define PYTHON_HOOK_PATH "/run/ramet/runtime/python-hook.so"

struct python_hook;

/* It lasts as long as the process. Returns NULL on failure. */
struct python_hook *python_hook_new(const char *path, struct error *err);

/* An exec_handler, whose context is the hook. A process that it cannot serve runs on without. */
bool python_hook_inject(void *context, pid_t pid, int fd);
