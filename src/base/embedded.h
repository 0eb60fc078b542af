/* Files that are built into the binary. */
#pragma once

#include <stddef.h>

struct embedded_file {
    const char *path; /* in the initramfs; NULL ends the list */
    const char *data;
    size_t size;
    size_t mode;
};

/* The agent and its files. Their names and bytes lie from embedded_guest to embedded_guest_end. */
extern const struct embedded_file embedded_files[];
extern const char embedded_guest[], embedded_guest_end[];

/* build-base.sh and mcp/tools.json, each with a NUL after it. */
extern const char embedded_recipe[], embedded_mcp_tools[];

/* The executable of the network process, which is built from src/net/stack. */
extern const char embedded_net_stack[], embedded_net_stack_end[];

/* The library that QEMU preloads to map the segments of a memory image. */
extern const char embedded_mapper[], embedded_mapper_end[];
