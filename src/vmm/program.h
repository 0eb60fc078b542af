/* Finds a VMM's binary and checks its version. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct vmm_program {
    const char *title;
    const char *command;
    const char *variable; /* An environment variable that names another binary. */
    const char *where_to_get;
    const char *before_version; /* The text before the version number in the output of --version. */
    int oldest[3];
};

/* Whether the user has named a binary in the program's environment variable. */
bool program_is_chosen(const struct vmm_program *program);

/* Returns the binary's absolute path. Refuses a version that is too old. May run the binary. */
char *program_find(const struct vmm_program *program, struct error *err);

/* Returns the title, version and path as one line for users. */
char *program_describe(const struct vmm_program *program, struct error *err);

/* Returns a text that changes when the binary does, since saved state might then not load. */
char *program_fingerprint(const struct vmm_program *program, struct error *err);
