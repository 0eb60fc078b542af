/* Running a program such as git or diff on bytes. */
#pragma once

#include "base/error.h"

#include <glib.h>

struct filter {
    const char *const *argv; /* argv[0] is looked for on PATH */
    const char *package;     /* Debian's, that has it */
    int cwd;
    GBytes *inputs[2];  /* standard input and descriptor 3; each may be NULL */
    int highest_status; /* that is no failure */
};

/* Returns its standard output, with a NUL after it. No GIT_ variable reaches it. */
GBytes *filter_run(const struct filter *filter, struct error *err);
