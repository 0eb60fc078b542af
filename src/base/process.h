/* Child processes, held by pidfd. Safe to use from any thread. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <sys/types.h>

enum { PROCESS_MAX_FDS = 96 };

struct confinement {
    uint64_t namespaces; /* CLONE_NEW* */
    int cgroup;          /* a folder, or -1 */
    /* Runs in the child, whose descriptors are in place. Returns what it could not do, or NULL. */
    const char *(*enter)(const void *data);
    const void *data;
};

struct process_spec {
    const char *path;
    const char *const *argv;
    char *const *environment; /* NULL for our own */
    /* fds[n] becomes descriptor n, and -1 becomes /dev/null. All others are closed. */
    const int *fds;
    int fd_count; /* at least 3 */
    int cwd;
    bool outlive;   /* otherwise it gets SIGTERM when the calling thread ends */
    bool traceable; /* a later daemon may read its memory, also under Yama */
    const struct confinement *confinement; /* may be NULL; ERROR_UNSUPPORTED if it fails */
};

struct process {
    pid_t pid;
    int pidfd;
};
#define PROCESS_NONE ((struct process){ .pid = 0, .pidfd = -1 })

/* Looks on PATH and in the sbin folders. The error names the Debian `package` to install. */
char *process_find(const char *program, const char *package, struct error *err);

/* The child leads a new session. A failed exec is reported here. */
int process_spawn(const struct process_spec *spec, struct process *out, struct error *err);

/* Waits for the end and says how it came, as in "exited with status 1". Does not reap. */
bool process_ended(const struct process *process, int timeout_ms, char *how, size_t how_size);

/* Whether our own child has exited with status 0. Does not wait or reap. */
bool process_succeeded(const struct process *process);

/* Kills and reaps. Does nothing to PROCESS_NONE, which it leaves behind. */
void process_kill(struct process *process);

/* A text that names this process and never a later one with its pid, and the way back. */
int process_save(const struct process *process, char *text, size_t size, struct error *err);

/* Lets the process go on if it was stopped. */
int process_adopt(const char *text, struct process *out, struct error *err);

/*
 * Runs a tool to its end, with `file` (or -1) as descriptor 3, and hands each line of its output
 * to `progress`. A failure quotes its last lines. Giving up ends its whole process group.
 */
int process_run(const char *const *argv, int cwd, int file, int64_t timeout_ms,
                const struct progress *progress, struct error *err);
