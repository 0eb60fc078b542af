/* Files that are built into the binary. */
#pragma once

#include "base/error.h"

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

/* The executable of the disk server, which is built from src/vmm/disk_server. */
extern const char embedded_disk_server[], embedded_disk_server_end[];

/* The executable of the unpacker, which is built from src/image/unpacker. */
extern const char embedded_unpacker[], embedded_unpacker_end[];

/* The mapper of src/vmm/mapper, as a library to preload and as code to inject. */
extern const char embedded_mapper[], embedded_mapper_end[];
extern const char embedded_injected_mapper[], embedded_injected_mapper_end[];

/* Returns the text of one of the web console's files, or NULL. */
const char *embedded_ui_file(const char *name);

/*
 * Returns a borrowed descriptor of a sealed memfd with one of the programs above, which all its
 * processes share. Any thread may call.
 */
int embedded_open(const char *name, const char *start, const char *end, struct error *err);
