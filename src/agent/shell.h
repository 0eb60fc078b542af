/* Commands for a login shell, in images that were not made for it. */
#pragma once

#include "agent/command.h"

/* The PATH of ramet's own images. pip puts a user's programs in ~/.local/bin. */
#define BASE_PATH \
    "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/*
 * As command_start, except that a login /bin/bash keeps the PATH of `spec`, and that /bin/sh
 * replaces it in an image without bash.
 */
int shell_start(struct agent_conn *agent, const struct command_spec *spec, struct command *out,
                struct error *err);
