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

/* The descriptors of a FUSE server in the jail, besides the standard three. */
enum { FUSE_FD_DEVICE = 3, FUSE_FD_LISTENER };

/*
 * A disk that a second process in the jail serves, through FUSE or on a socket. That process ends
 * with the jailed process, and is in its process group. The numbers are those of the jailed
 * process's descriptors.
 */
struct jail_disk_server {
    const char *name; /* Of the server, or NULL for none. */
    int file;         /* Becomes the file, which must be reopened through /proc/self/fd. */
    int program;      /* The server's static executable. Only the server gets this and the next. */
    int listener;
    /* If not 0, nothing is mounted, and only the server gets this socket, as its FUSE_FD_DEVICE. */
    int socket;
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
    struct jail_disk_server fuse; /* Needs the jail to be on. */
    const char *preload;          /* A library for LD_PRELOAD, or NULL. */
    bool kvm;
    /* The working directory is a small writable folder for the process's sockets. */
    bool binds_sockets;
    /* The caller's working directory comes along, and its regular files may be changed. */
    bool changes_cwd;
    uint64_t address_space_bytes; /* This and the next are resource limits, or 0 for none. */
    uint64_t file_bytes;
    int cpus; /* 0 turns off all cgroup limits. */
    uint64_t memory_bytes;
};
