/* Finding a VMM's binary, and checking its version. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct vmm_program {
    const char *title;
    const char *command;
    const char *variable; /* that names another binary */
    const char *where_to_get;
    const char *before_version; /* in the output of --version */
    int oldest[3];
};

/* Whether the variable is set. */
bool program_is_chosen(const struct vmm_program *program);

/* Its absolute path. Refuses one that is too old. */
char *program_find(const struct vmm_program *program, struct error *err);

/* A line for people. */
char *program_describe(const struct vmm_program *program, struct error *err);

/* A text that changes when saved state might no longer load. */
char *program_fingerprint(const struct vmm_program *program, struct error *err);
