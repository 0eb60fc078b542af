/* Gives a new CPython process the hook of runtimes/python, before the interpreter starts. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define PYTHON_HOOK_PATH "/run/ramet/runtime/python-hook.so"

struct python_hook;

/* Loads the hook from `path`. The result is never freed. Returns NULL on failure. */
struct python_hook *python_hook_new(const char *path, struct error *err);

/* An exec_handler whose context is the hook. A process that cannot be hooked runs on unchanged. */
bool python_hook_inject(void *context, pid_t pid, int fd);
