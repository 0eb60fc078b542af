/* A template's start command, and the wait until it is ready. */
#pragma once

#include "template/workshop.h"

/* `start` is {command, ready, user, cwd}, and each may be missing. The command is left running. */
int start_run(struct workshop *workshop, const json_t *start, struct error *err);
