/* Child processes, each referred to by a pidfd. Safe to use from any thread. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

#include <sys/types.h>

enum { PROCESS_MAX_FDS = 96 };

struct confinement {
    uint64_t namespaces; /* CLONE_NEW* */
    int cgroup;          /* a descriptor of the cgroup's folder, or -1 */
    /*
     * Runs in the child before the exec, with its descriptors in place. It may make only system
     * calls. Returns NULL, or the name of the step that failed.
     */
    const char *(*enter)(void *data);
    void *data;
};

struct process_spec {
    const char *path;
    const char *const *argv;
    char *const *environment; /* NULL passes on this process's environment */
    /* fds[n] becomes descriptor n, and -1 becomes /dev/null. All others are closed. */
    const int *fds;
    int fd_count; /* at least 3 */
    int cwd;
    /* If false, the child gets SIGTERM (SIGKILL if confined) when the calling thread ends. */
    bool outlive;
    bool traceable;          /* a later daemon may read the child's memory, also under Yama */
    bool blocks_termination; /* SIGTERM and SIGHUP stay pending; see process_is_asked_to_end */
    /* May be NULL. A failure to confine the child is ERROR_UNSUPPORTED. */
    const struct confinement *confinement;
};

struct process {
    pid_t pid;
    int pidfd;
};
#define PROCESS_NONE ((struct process){ .pid = 0, .pidfd = -1 })

/*
 * Finds a program on PATH or in the sbin folders. Free the result with g_free. If there is none, it
 * returns NULL with an error that names the Debian `package` to install.
 */
char *process_find(const char *program, const char *package, struct error *err);

/* Starts a child in a new session, and blocks until its exec, whose failure is reported here. */
int process_spawn(const struct process_spec *spec, struct process *out, struct error *err);

/*
 * Waits up to `timeout_ms` for the process to end, and returns whether it has. `how` then gets a
 * phrase such as "exited with status 1". It does not reap the process.
 */
bool process_ended(const struct process *process, int timeout_ms, char *how, size_t how_size);

/* Whether a child of this process has exited with status 0. It neither waits nor reaps. */
bool process_succeeded(const struct process *process);
bool process_exited_within(const struct process *process, int highest_status);

/* Kills and reaps the process, and leaves PROCESS_NONE, on which it does nothing. Blocks. */
void process_kill(struct process *process);

/* The same, and also kills the process's group, for which it may be waiting. */
void process_kill_group(struct process *process);

/* Kills each process whose standard output is the file `name` of `dir`. It looks through /proc. */
void process_kill_writers(int dir, const char *name);

/* Writes a text that identifies the process, and never matches a later process with its pid. */
int process_save(const struct process *process, char *text, size_t size, struct error *err);

/* Finds the process that process_save described, and sends it SIGCONT in case it was stopped. */
int process_adopt(const char *text, struct process *out, struct error *err);

/*
 * Runs a tool and blocks until it ends. The tool gets `file`, unless that is -1, as descriptor 3,
 * and each line of its output goes to `progress`. A failure quotes the last lines. A timeout or a
 * hangup ends the tool's whole process group.
 */
int process_run(const char *const *argv, int cwd, int file, int64_t timeout_ms,
                const struct progress *progress, struct error *err);

/* Whether a process that blocks SIGTERM has been sent that signal. */
bool process_is_asked_to_end(pid_t pid);
