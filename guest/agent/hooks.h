/* The image's own hooks: the executables in /etc/ramet/hooks/EVENT.d. */
#pragma once

#include "guest/agent/command.h"

bool hooks_exist(const char *event);

/* OP_HOOKS. Starts the helper below outside the workload, and waits until all it began is gone. */
int hooks_op(struct commands *commands, struct reader *args, struct writer *reply,
             struct error *err);

/* The helper. Its output has a line for each hook, and the hooks' own goes to its error stream. */
int hooks_run(const char *event, struct error *err);
