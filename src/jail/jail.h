/*
 * Starts a program with nothing but its own files and the descriptors that it is given.
 * It needs no privilege. The settings belong to the process, as its cgroup does.
 */
#pragma once

#include "base/json.h"
#include "base/process.h"

/* Their numbers are stored beside each running VMM, so only append. */
enum jail_layer {
    JAIL_NAMESPACES = 1 << 0, /* with the read-only root and the loss of capabilities */
    JAIL_SECCOMP = 1 << 1,
    JAIL_LANDLOCK = 1 << 2,
    JAIL_MEMORY_LIMIT = 1 << 3,
    JAIL_CPU_LIMIT = 1 << 4,
    JAIL_PROCESS_LIMIT = 1 << 5,
};

struct jail_spec {
    const char *const *files; /* beside the program and its libraries; missing ones are left out */
    const char
        *program_outside; /* if the program is a descriptor, a path that reaches it from here */
    int tap_fd; /* if not 0, see tap.h. The process then has namespaces even with the jail off. */
    const char *preload; /* a library for LD_PRELOAD, or NULL */
    bool kvm;
    bool binds_sockets; /* its working directory is then a small folder of its own, for them */
    int cpus;           /* 0 for no limits */
    uint64_t memory_bytes;
};

/* Once, before any thread starts a process. `wanted` has the layers to use where the host can. */
void jail_configure(uint32_t wanted);
bool jail_is_on(void);

/*
 * Like process_spawn. A file that is passed read-only loses its write permission, so that it
 * cannot be opened anew for writing. The limits belong to the folder `process->cwd`.
 */
int jail_spawn(const struct jail_spec *jail, const struct process_spec *process,
               struct process *out, uint32_t *layers, struct error *err);

/* After the process of this folder has ended. */
void jail_release(int dir);

/* Runs a trivial program in the jail. A failure says how to mend it. */
int jail_try(uint32_t *layers, struct error *err);

json_t *jail_layer_names(uint32_t layers);
