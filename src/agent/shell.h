/* Commands for E2B's login shell, in images that were not made for it. */
#pragma once

#include "agent/command.h"

/*
 * As command_start. `/bin/bash` with -l keeps the PATH of `spec`, and /bin/sh stands in where there
 * is no bash.
 */
int shell_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                struct error *err);
