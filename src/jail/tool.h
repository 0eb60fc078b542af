/* Runs one of the host's tools over hostile files, in the jail and with bounded memory and time. */
#pragma once

#include "base/error.h"
#include "base/wait.h"

struct jail_tool {
    const char *const *argv; /* argv[0] is looked for on PATH */
    const char *package;     /* the Debian package that has the program */
    int file;                /* becomes descriptor 3, or is -1 */
    /*
     * The tool's working directory, or -1. It can create, change and remove regular files there and
     * below, and can make no other kind.
     */
    int folder;
    int highest_status; /* the highest exit status that counts as success */
    struct wait wait;
    /* Takes the tool's standard output. May be NULL. */
    int (*write)(void *data, const void *bytes, size_t size, struct error *err);
    void *data;
};

/* Blocks until the tool has ended. A failure quotes the start of its standard error. */
int jail_tool_run(const struct jail_tool *tool, struct error *err);
