/* Runs a program such as git or diff with bytes as its input, and collects its output. */
#pragma once

#include "base/error.h"

#include <glib.h>

struct filter {
    const char *const *argv; /* argv[0] is looked for on PATH */
    const char *package;     /* the Debian package that has the program */
    int cwd;
    GBytes *inputs[2];  /* standard input and descriptor 3; each may be NULL */
    int highest_status; /* the highest exit status that counts as success */
};

/*
 * Blocks until the program ends, for at most two minutes. Returns its standard output with a NUL
 * after it, or NULL. The program gets LC_ALL=C and no GIT_ variable.
 */
GBytes *filter_run(const struct filter *filter, struct error *err);
