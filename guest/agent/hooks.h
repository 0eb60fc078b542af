/* The image's own hooks: the executables in /etc/ramet/hooks/EVENT.d. */
#pragma once

#include "guest/agent/command.h"

bool hooks_exist(const char *event);

/*
 * Runs OP_HOOKS. It starts the helper "hooks" outside the workload, and returns OP_WAITS until the
 * helper and all of its descendants are gone.
 */
int hooks_op(struct commands *commands, struct reader *args, struct writer *reply,
             struct error *err);

/*
 * The helper "hooks", which runs an event's hooks in turn, until one fails. Its standard output
 * gets a line for each hook, and its standard error gets all that the hooks print.
 */
int hooks_run(const char *event, struct error *err);
