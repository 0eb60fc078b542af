/* The types that the jail shares with the modules of its mechanisms. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * The ways in which the jail confines a process. These values are stored in the folder of each
 * running VMM, so only append.
 */
enum jail_mechanism {
    JAIL_NAMESPACES = 1 << 0, /* Includes the read-only root and dropping capabilities. */
    JAIL_SECCOMP = 1 << 1,
    JAIL_LANDLOCK = 1 << 2,
    JAIL_MEMORY_LIMIT = 1 << 3,
    JAIL_CPU_LIMIT = 1 << 4,
    JAIL_PROCESS_LIMIT = 1 << 5,
};

struct jail_spec {
    /* Paths to mount besides the program and its libraries. Missing paths are skipped. */
    const char *const *files;
    /* If the program runs from a descriptor, a path by which the caller can open the program. */
    const char *program_outside;
    /*
     * If not 0, the descriptor number for tap_create. The process then gets user and network
     * namespaces even when the jail is off.
     */
    int tap_fd;
    const char *preload; /* A library for LD_PRELOAD, or NULL. */
    bool kvm;
    /* The working directory is a small writable folder for the process's sockets. */
    bool binds_sockets;
    int cpus; /* 0 turns off all cgroup limits. */
    uint64_t memory_bytes;
};
