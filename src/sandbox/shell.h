/* Commands for E2B's login shell, in images that were not made for it. */
#pragma once

#include "sandbox/command.h"

/*
 * As command_start. `/bin/bash` with -l keeps the PATH of `spec`, and /bin/sh stands in where there
 * is no bash.
 */
int shell_start(struct link *link, const struct command_spec *spec, struct command *out,
                struct error *err);
