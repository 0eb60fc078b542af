/* Starting one workload process. All that could block happens in the new process. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct spawn {
    const char *const *argv;
    const char *const *environment;
    const char *user; /* NAME or UID, with an optional :GROUP or :GID; empty for root */
    const char *cwd;  /* empty for / */
    bool helper;      /* runs the agent itself as root, and tells it the user */
    bool terminal;    /* `stdio` is one, and becomes its controlling terminal */
    int cgroup;
    int stdio[3]; /* -1 for /dev/null */
    int failure;  /* gets a struct error if the program cannot be started, else only its close */
};

pid_t spawn_process(const struct spawn *spawn, struct error *err);
