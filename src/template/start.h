/* A template's start command, and the wait until it is ready. */
#pragma once

#include "template/build_sandbox.h"

/* `start` is {command, ready, user, cwd}, and each may be missing. The command is left running. */
int start_run(struct build_sandbox *build_sandbox, const json_t *start, struct error *err);
