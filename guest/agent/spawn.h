/* Starts one process of the workload. Every step that could block runs in the new process. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct spawn {
    const char *const *argv;
    const char *const *environment;
    const char *user; /* NAME or UID, with an optional :GROUP or :GID; empty for root */
    const char *cwd;  /* empty for / */
    bool helper;      /* runs the agent's program as root, with the user in HELPER_OWNER */
    bool terminal;    /* `stdio` is a terminal, and becomes the controlling terminal */
    int cgroup;
    int stdio[3]; /* -1 for /dev/null */
    /* A pipe that gets a struct error if the start fails, and otherwise just closes. */
    int failure;
};

/* Returns the pid without waiting for the exec, or -1. The caller keeps its descriptors. */
pid_t spawn_process(const struct spawn *spawn, struct error *err);
